#pragma once

#include <optional>
#include <string>

#include "layers/net.hpp"

namespace learner {

// Why the mean over the slices of a batch is not the batch's own result, or nothing if it is.
// `slice` is the same net as `whole`, at a batch that divides the whole's.
std::optional<std::string> find_coupling(const Net& whole, const Net& slice);

}  // namespace learner
