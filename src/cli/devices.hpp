#pragma once

#include <memory>

#include "caffe.pb.h"
#include "cuda/cuda.hpp"

namespace learner::cli {

// The device that --device, then --gpu, then the solver ask for; without any, a GPU if there is
// one. Every rank calls it at the same point.
std::unique_ptr<Device> open_device(World& world, const caffe::SolverParameter& solver = {},
                                    cuda::Precision usual = cuda::Precision::tf32);

// The same choice for planning, where a GPU need not be there.
Target chosen_target(const World& world);

}  // namespace learner::cli
