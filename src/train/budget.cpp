#include "train/budget.hpp"

#include <algorithm>

namespace learner {

Budget budget_on(World& world, const Device& device, const MemoryWish& wish) {
  const auto least = [&world](Index own) { return std::ranges::min(world.gather(own)); };
  Budget budget{.wish = wish,
                .free_device_bytes = least(device.free_bytes()),
                .free_host_bytes = least(world.memory_share()),
                .least_of_ranks = least};
  if (const Index limit = least(wish.limit.value_or(Budget::kUnlimited));
      limit < Budget::kUnlimited)
    budget.wish.limit = limit;
  return budget;
}

}  // namespace learner
