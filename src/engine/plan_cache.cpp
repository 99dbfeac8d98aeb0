#include "engine/plan_cache.hpp"

#include <algorithm>

namespace learner::engine {

PlanCache::PlanCache(Replica& replica, std::size_t index)
    // The model owns that plan.
    : replica_(replica),
      index_(index),
      first_(replica.device, {std::shared_ptr<void>(), &replica.model.nets.at(index)}) {}

PlanCache::Entry& PlanCache::find(const PlanKey& key) {
  if (key == first_.plan->key) return first_;
  const auto found =
      std::ranges::find_if(recent_, [&](const Entry& entry) { return entry.plan->key == key; });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    recent_.emplace_front(replica_.device, std::make_shared<const CompiledNet>(
                                               replica_.model.recompile(index_, key)));
    bytes_ += recent_.front().plan->program.constants.size();
  }
  return recent_.front();
}

void PlanCache::trim() {
  while (recent_.size() > 1 && (size() > kMostPlans || bytes_ > kMostBytes)) {
    bytes_ -= recent_.back().plan->program.constants.size();
    recent_.pop_back();
  }
}

}  // namespace learner::engine
