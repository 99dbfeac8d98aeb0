#pragma once

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The image files of an ImageData layer. Its list is the job's, and the images are this host's.
std::shared_ptr<const Source> open_image_files(const LayerSpec& layer);

}  // namespace learner
