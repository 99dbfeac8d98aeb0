#pragma once

#include <weights.pb.h>

#include <functional>

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// Gives the records of a data layer. All ranks must ask for the same layers in the same order.
using OpenSource = std::function<std::shared_ptr<const Source>(const LayerSpec&)>;

// What weights say of how their data was numbered.
struct CarriedNames {
  ClassNames classes = {};
  std::vector<wire::Vocabulary> vocabularies = {};
  bool is_binding = false;  // The weights are tested, so the data may have no other class.
};

// Of a text or a table.
std::optional<wire::Vocabulary> vocabulary_of(const LayerSpec& layer, const Source& source);

// Opens what the layers name, each source once, and numbers their classes and words alike.
OpenSource source_opener(CarriedNames carried = {});

// Makes every data layer give random samples of that shape, with no crop and no mean file. In a net
// without one, the first Input top takes the shape.
OpenSource replace_data_with_random(NetSpec& net, const Shape& shape);

}  // namespace learner
