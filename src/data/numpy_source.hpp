#pragma once

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The .npy files of a NumpyData layer. Each host reads its own.
std::shared_ptr<const Source> open_numpy_files(const LayerSpec& layer);

}  // namespace learner
