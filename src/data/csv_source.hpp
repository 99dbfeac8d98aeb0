#pragma once

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The windows of a CSVData layer.
std::shared_ptr<const Source> open_csv(const LayerSpec& layer);

}  // namespace learner
