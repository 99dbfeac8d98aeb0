#pragma once

#include <functional>

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// Gives the records of a data layer. All ranks must ask for the same layers in the same order.
using OpenSource = std::function<std::shared_ptr<const Source>(const LayerSpec&)>;

// Opens what the layers name, each source once.
OpenSource source_opener();

// Makes every data layer give random images of shape (C, H, W), with no crop and no mean file.
OpenSource replace_data_with_random(NetSpec& net, const Shape& shape);

}  // namespace learner
