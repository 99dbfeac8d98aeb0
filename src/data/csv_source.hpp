#pragma once

#include <weights.pb.h>

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The windows of a CSVData layer. `known` has the headings of the training's inputs, or is null.
std::shared_ptr<const Source> open_csv(const LayerSpec& layer, const wire::Vocabulary* known);

}  // namespace learner
