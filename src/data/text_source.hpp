#pragma once

#include <weights.pb.h>

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The text of a TextData layer. A record is the next `steps` words. The vocabulary of the training
// numbers them, unless that is null.
std::shared_ptr<const Source> open_text(const LayerSpec& layer, const wire::Vocabulary* trained);

}  // namespace learner
