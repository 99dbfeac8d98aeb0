#pragma once

#include "backend/cuda/cuda.hpp"
#include "caffe.pb.h"
#include "distributed/comm/placement.hpp"

namespace learner::cli {

enum class DeviceKind { any, cpu, cuda };

// What --device, then --gpu, then the solver ask for. `any` means a GPU if there is one.
DeviceKind requested_device(const caffe::SolverParameter& solver);

// --gpu, or else the solver's device_id.
std::string gpu_request(const caffe::SolverParameter& solver);

struct OpenDevice {
  std::unique_ptr<Device> device;
  std::vector<RankPlacement> placements;  // Of all ranks.
};

// Opens that device, and logs where each rank runs. Every rank calls it at the same point.
OpenDevice open_device(World& world, const caffe::SolverParameter& solver = {},
                       Precision usual = Precision::tf32);

// Runs selftest on this rank alone, unless this build has passed it on that model of GPU, with the
// same libraries and precision.
void check_unfamiliar_gpu(const World& world, Device& device, const std::string& model);

// The same choice for planning, where a GPU need not be there.
Target chosen_target(World& world);

}  // namespace learner::cli
