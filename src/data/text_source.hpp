#pragma once

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The text of a TextData layer. A record is the next `steps` words.
std::shared_ptr<const Source> open_text(const LayerSpec& layer);

}  // namespace learner
