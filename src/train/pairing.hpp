#pragma once

#include <vector>

#include "train/model.hpp"

namespace learner {

// Data layers whose rows meet in a layer hold parts of the same samples, such as images and their
// masks. For each data layer, this gives the first of those that it is paired with.
//
// It throws if paired sources have unequal counts or are out of step, if a layer would meet pixels
// that were cropped or mirrored in different ways, or if resizing would blend a mask's classes.
std::vector<std::size_t> pair_sources(const CompiledNet& compiled);

}  // namespace learner
