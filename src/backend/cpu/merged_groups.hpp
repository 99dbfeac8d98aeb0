#pragma once

#include "backend/cpu/convolution.hpp"

namespace learner::backend::cpu {

// Groups that are narrower than a vector would leave most lanes idle. So a kernel takes several
// neighbours as one group, whose filters have zeros for the channels of the others.

// How many groups to merge; 1 if they are wide enough.
Index groups_to_merge(const ops::Convolution::Params& params);

ops::Convolution::Params with_merged_groups(ops::Convolution::Params params, Index merged);

// Runs the convolution of `params` with a kernel that was made for its merged groups.
ConvolutionKernel on_merged_groups(const ops::Convolution::Params& params, Index merged,
                                   const ConvolutionKernel& kernel);

}  // namespace learner::backend::cpu
