#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/model.hpp"

namespace learner::api {

// A net's layers and blobs as Caffe lists them to scripts. Where several layers read a top, Caffe
// inserts a Split layer, so that each reader has a blob of its own for its gradient.
struct NetTable {
  struct Blob {
    std::string name;
    std::size_t source;  // The blob whose values it has: itself, unless it is a Split's top.
    float loss_weight = 0;
    caffe::TopId last_top = {};  // After all layers that work on it in place.
  };

  // A bottom or a top of a layer.
  struct Use {
    std::size_t blob;
    caffe::TopId values;      // The net's top that it holds.
    bool propagates = false;  // For a bottom: the layer's backward writes its gradient.
    // For a top: the layer that does so, if there is one.
    std::optional<std::size_t> differentiated_by = {};
  };

  struct Layer {
    std::string name, type;
    std::size_t
        index;  // Among the net's own layers. A Split has that of the layer that it follows.
    bool is_split = false;
    bool needs_backward = false;
    std::vector<Use> bottoms = {}, tops = {};
  };

  NetTable(const engine::Model& model, std::size_t index);

  bool has_backward() const;

  std::vector<Blob> blobs;
  std::vector<Layer> layers;
  std::vector<std::size_t> inputs, outputs;  // Blobs.
};

}  // namespace learner::api
