#pragma once

#include <list>
#include <memory>

#include "backend/runtime/executor.hpp"
#include "engine/replica.hpp"

namespace learner::engine {

// The most recently used plans of one net, compiled and loaded on the device.
class PlanCache : Immovable {
 public:
  static constexpr std::size_t kMostPlans = 64;
  // The limit on the plans' constants, such as anchors and mean images. All other memory is shared
  // between plans.
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20;

  struct Entry {
    Entry(backend::Device& device, std::shared_ptr<const CompiledNet> compiled)
        : plan(std::move(compiled)), loaded(device, plan->program) {}

    const std::shared_ptr<const CompiledNet> plan;
    backend::LoadedProgram loaded;
    Index uses = 0;
  };

  PlanCache(Replica& replica, std::size_t index);

  // The model's own plan, which always stays.
  Entry& first() { return first_; }

  // Compiles the plan if it is not there. The entry stays until `trim` drops it.
  Entry& find(const PlanKey& key);

  // Drops the least recently used plans until the limits hold, but never the most recent one.
  void trim();

  std::size_t size() const { return 1 + recent_.size(); }

 private:
  Replica& replica_;
  const std::size_t index_;
  Entry first_;
  std::list<Entry> recent_;  // The most recently used plan comes first.
  std::size_t bytes_ = 0;
};

}  // namespace learner::engine
