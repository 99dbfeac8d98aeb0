#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "caffe/format/blobs.hpp"
#include "caffe/format/net_spec.hpp"
#include "compiler/graph/graph.hpp"

namespace learner::models {

// The name of a blob between layers.
using Name = std::string;
using Blobs = std::vector<caffe::Blob>;

// A net that is written layer by layer, with its weights. Each layer is built as it is added, so a
// mistake shows at once, and the shapes come from the same code that training uses.
class NetDraft {
 public:
  struct Layer {
    caffe::LayerParameter param;
    std::vector<compiler::Parameter> parameters = {};
    Blobs blobs = {};  // If there are none, the fillers give the values.
    std::string comment = {};
  };

  void add_input(const Name& name, const Shape& shape);
  // Takes a name that no layer or blob has yet, if need be with a number after it.
  std::string unique(const std::string& name);
  // Keeps a name for `name_output`.
  void reserve(const Name& name) { taken_.insert(name); }

  // `settings` is the rest of the layer's prototxt. The name is made unique, and the top
  // has it too. A blob's shape may differ from the layer's by axes of size 1.
  Name add(const std::string& name, const std::string& type, const std::vector<Name>& bottoms,
           const std::string& settings = "", Blobs blobs = {});
  Name add_in_place(const std::string& name, const std::string& type, const Name& blob,
                    const std::string& settings = "", Blobs blobs = {});
  std::vector<Name> add_with_tops(const std::string& name, const std::string& type,
                                  const Name& bottom, const std::string& settings, Index tops);
  // Gives the layer behind `top` more settings, and the blobs that those call for.
  void extend(const Name& top, const std::string& settings, Blobs blobs);
  // It goes before the next layer.
  void comment(std::string text) { next_comment_ = std::move(text); }

  const Shape& shape(const Name& blob) const { return shapes_.at(blob); }
  // The last layer that writes the blob, or null for an input.
  const Layer* producer(const Name& blob) const;
  const std::vector<Name>& inputs() const { return inputs_; }
  const std::vector<Layer>& layers() const { return layers_; }

  // Removes the layers that these blobs do not depend on, and silences other tops without a reader.
  void keep_only(const std::vector<Name>& outputs);
  // Removes the `param` names that only one blob has.
  void drop_unshared_names();
  // Makes the blob an output of the net, under a reserved name.
  void name_output(const Name& blob, const Name& name);

  // The prototxt of an Input layer for the inputs, and of all other layers.
  std::string input_text() const;
  std::string layers_text() const;
  caffe::NetSpec spec() const;
  // The content of a .caffemodel.
  caffe::NetParameter take_weights();

 private:
  Layer& append(const std::string& name, const std::string& type, const std::vector<Name>& bottoms,
                const std::string& settings);
  void build(Layer& layer, Blobs blobs);

  std::vector<Name> inputs_;
  std::vector<Layer> layers_;
  std::map<Name, Shape> shapes_;
  std::map<Name, std::size_t> producers_;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  std::string next_comment_;
};

}  // namespace learner::models
