#pragma once

#include <string>
#include <vector>

#include "base/resources.hpp"

namespace learner::distributed {

// Where one rank runs.
struct RankPlacement {
  std::string host;
  std::string processors;                      // "0-3"
  std::string device;                          // "GPU 0, NVIDIA H100", or "CPU, 4 threads"
  std::string gpu = {};                        // The UUID of the GPU that it uses, if any.
  std::vector<std::string> visible_gpus = {};  // UUIDs, by ordinal.
  int threads = 1;                             // The threads that compute, or that drive the GPU.
  ProcessorSet allowed = {};
  ProcessorSet offered = {};  // The processors that it could use if its launcher had not bound it.
};

// A heading, and a line for each rank.
std::vector<std::string> placement_table(const std::vector<RankPlacement>& placements);

// A sentence for each host where a rank sees a GPU that no rank uses.
std::vector<std::string> idle_gpus(const std::vector<RankPlacement>& placements);

// A sentence for each GPU that several ranks use.
std::vector<std::string> shared_gpus(const std::vector<RankPlacement>& placements);

}  // namespace learner::distributed
