#pragma once

#include <functional>
#include <optional>

#include "comm/world.hpp"
#include "runtime/device.hpp"

namespace learner {

// What the user asks of the memory pass.
struct MemoryWish {
  std::optional<Index> limit = {};  // Of a rank's device memory.
  double share = 1;                 // Of that limit: the pass aims at it, if it can be reached.
  bool slices = true;
  bool recomputes = true;  // And offloads.
  Index least_offloaded_bytes = 0;
};

// The memory that one rank has for a model, and what it needs beside the model's plans.
struct Budget {
  static constexpr Index kUnlimited = Index{1} << 60;

  Index device_bytes() const {
    return std::min(wish.limit.value_or(kUnlimited), free_device_bytes);
  }

  MemoryWish wish = {};
  Index free_device_bytes = kUnlimited;
  Index free_host_bytes = kUnlimited;
  bool marks_weights = false;  // The device holds a second copy of them.
  double states_on_host = 0;   // Copies of the weights and the history, for snapshots.
  // Those of the training net in the run that this one resumes. Other slices would round otherwise.
  std::optional<int> earlier_slices = {};
  // Every rank calls it at the same points, so that all make the same choices.
  std::function<Index(Index)> least_of_ranks = [](Index own) { return own; };
};

// With what is free now, on the rank that has the least. Every rank calls it.
Budget budget_on(World& world, const Device& device, const MemoryWish& wish);

}  // namespace learner
