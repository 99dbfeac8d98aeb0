#pragma once

#include <string>

#include "cuda/cuda.hpp"

namespace learner::cuda {

// The ordinal of a rank's GPU. `request` is a first GPU, to which the rank adds its index on its
// host; a list with an entry for each index; or "all". A rank that sees one GPU uses it.
int choose_gpu(const std::string& request, int visible, int rank_on_host);

// The GPUs that choose_gpu can give to the ranks of a host, in their order.
std::vector<int> usable_gpus(const std::string& request, int visible);

// Where the visible GPUs are on the PCI bus.
std::vector<std::string> gpu_addresses();

// How many GPUs `request` asks for by itself.
int requested_gpus(const std::string& request, int visible);

// Throws, naming the GPU, if those versions have no code for it. They are numbered as in 12090 and
// 91002.
void check_supported(const Gpu& gpu, int ordinal, int cuda_version, std::size_t cudnn_version);

// "NVIDIA H100 80GB HBM3, compute capability 9.0, 79.2 GiB".
std::string to_string(const Gpu& gpu);

}  // namespace learner::cuda
