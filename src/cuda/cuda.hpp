#pragma once

// The CUDA device as the rest of the program sees it, also in a build without CUDA.

#include <memory>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "runtime/device.hpp"

namespace learner::cuda {

struct Settings {
  Precision precision = Precision::tf32;
  bool deterministic = false;
  bool uses_graphs = true;
};

struct Gpu {
  std::string name;
  int major = 0, minor = 0;  // The compute capability.
  std::size_t memory_bytes = 0;
  std::string uuid = {};
  std::string pci_address = {};  // "0000:3b:00.0"
};

struct VisibleGpus {
  std::vector<Gpu> gpus;
  std::string why_none = {};
  bool has_driver = false;
};

// Opens no context on any of them.
VisibleGpus visible_gpus();

// Those of the toolkit and of NVIDIA's libraries that it was built for.
std::string library_versions();

// Needs no GPU.
Target target(Precision precision = Precision::tf32, bool deterministic = false);

// Gives NCCL the settings that the user has not. The program calls it before it starts a thread.
void set_default_environment();

// Every rank calls it at the same point.
std::unique_ptr<Device> make_device(World& world, int ordinal, const Settings& settings);

}  // namespace learner::cuda
