#pragma once

#include <weights.pb.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "caffe/format/net_spec.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

// Each conversion numbers the classes that it finds, so databases can disagree. This gives each
// class the same number in all of a job's sources that have names. It is the number from the
// weights, or else from the first source that has the class.
class ClassMatcher {
 public:
  // If the names of the weights are `binding`, every source is tested against them.
  ClassMatcher(ClassNames of_weights, bool binding);

  // Throws if a tested source has a class that training lacks.
  std::shared_ptr<const Source> match(std::shared_ptr<const Source> source,
                                      const caffe::LayerSpec& layer);

 private:
  struct Numbering {
    ClassNames classes;
    std::string origin;
    std::string top;  // The top that has the labels. It is not known for the weights.
  };

  std::vector<Numbering> known_;
  // The sources without class names, keyed by that top.
  std::map<std::string, std::string> nameless_;
  bool is_binding_;
  bool has_matched_ = false;
};

// Returns the source with its classes renumbered as in `wanted`, or null if `wanted` lacks any of
// them.
std::shared_ptr<const Source> renumbered(std::shared_ptr<const Source> source,
                                         const ClassNames& wanted);

// Gives the records of a data layer. All ranks must ask for the same layers in the same order.
using OpenSource = std::function<std::shared_ptr<const Source>(const caffe::LayerSpec&)>;

// What the weights record about the numbering of their data.
struct StoredNames {
  ClassNames classes = {};
  std::vector<wire::Vocabulary> vocabularies = {};
  bool is_binding = false;  // The weights are tested, so the data may have no other class.
};

// The vocabulary of a text or a table.
std::optional<wire::Vocabulary> vocabulary_of(const caffe::LayerSpec& layer, const Source& source);

// Opens what the layers name, each source once, and numbers their classes and words consistently.
OpenSource source_opener(StoredNames stored = {});

// Makes every data layer give random samples of that shape, with no crop and no mean file. In a net
// without one, the first Input top takes the shape.
OpenSource replace_data_with_random(caffe::NetSpec& net, const Shape& shape);

}  // namespace learner::data
