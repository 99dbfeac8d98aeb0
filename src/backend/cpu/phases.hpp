#pragma once

#include <optional>

#include "backend/cpu/convolution.hpp"

namespace learner::backend::cpu {

// A 2-D convolution with a stride of s is one without a stride, on an image whose pixels each hold
// a block of s x s of the real ones, their phases. Its filters are then small enough for Winograd's
// algorithm, as for the first layer of most nets.

// The convolution on phases. Returns nothing for the gradient of x, or if there is no stride.
std::optional<ops::Convolution::Params> on_phases(const ops::Convolution::Params& params);

// Runs the convolution of `params` with a kernel that was made for its phases.
ConvolutionKernel through_phases(const ops::Convolution::Params& params,
                                 const ConvolutionKernel& kernel);

}  // namespace learner::backend::cpu
