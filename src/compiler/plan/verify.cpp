#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::compiler {
namespace {

std::string describe(const Step& step) {
  return fmt::format("{} of \"{}\"", step.node.op->traits().name, step.node.label.layer);
}

// Follows which steps are known to be complete when a step starts, with one vector clock per
// stream.
class OrderProof {
 public:
  void run(const Plan& plan) {
    std::vector<Clock> after_step;
    for (const Step& step : plan.steps) {
      const auto stream = static_cast<std::size_t>(step.node.stream);
      wait(stream, step.waits, after_step);
      Enqueued launched{&step, plan.accesses(step)};
      check_unordered_steps(stream, launched);
      history_[stream].push_back(std::move(launched));
      clocks_[stream][stream] = history_[stream].size();
      after_step.push_back(clocks_[stream]);
    }
    constexpr auto kCompute = static_cast<std::size_t>(StreamId::compute);
    wait(kCompute, plan.joins, after_step);
    for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
      if (clocks_[kCompute][stream] == history_[stream].size()) continue;
      fail<InvalidPlan>("nothing orders {} before the end of its plan",
                        describe(*history_[stream].back().step));
    }
  }

 private:
  using Clock = std::array<std::size_t, kStreamCount>;
  struct Enqueued {
    const Step* step;
    std::vector<Access> accesses;
  };

  void wait(std::size_t stream, const std::vector<std::size_t>& steps,
            const std::vector<Clock>& after_step) {
    for (const std::size_t step : steps) {
      if (step >= after_step.size())
        fail<InvalidPlan>("a wait comes before step {}, which it waits for", step);
      for (std::size_t i = 0; i < kStreamCount; ++i) {
        clocks_[stream][i] = std::max(clocks_[stream][i], after_step[step][i]);
      }
    }
  }

  void check_unordered_steps(std::size_t stream, const Enqueued& next) const {
    for (std::size_t other = 0; other < kStreamCount; ++other) {
      for (std::size_t i = clocks_[stream][other]; i < history_[other].size(); ++i) {
        check_apart(history_[other][i], next);
      }
    }
  }

  static void check_apart(const Enqueued& earlier, const Enqueued& later) {
    for (const Access& first : earlier.accesses) {
      for (const Access& second : later.accesses) {
        if (!first.conflicts_with(second)) continue;
        fail<InvalidPlan>("nothing orders {} before {}, and they share memory",
                          describe(*earlier.step), describe(*later.step));
      }
    }
  }

  std::array<Clock, kStreamCount> clocks_{};
  std::array<std::vector<Enqueued>, kStreamCount> history_;
};

bool is_declared_overwrite(const Step& step, const Access& write, const Access& other) {
  const Node& node = step.node;
  const bool coincide = write.begin == other.begin && write.end == other.end;
  return coincide && !other.writes && write.tensor == node.outputs[0] &&
         std::ranges::any_of(node.op->traits().overwrites,
                             [&](std::size_t input) { return node.inputs[input] == other.tensor; });
}

void check_write(const Plan& plan, const Step& step, const Access& write,
                 const std::vector<Access>& accesses) {
  if (write.begin % kAlignment != 0 || write.end > plan.arena_bytes) {
    fail<InvalidPlan>("{} writes unaligned or outside the arena", describe(step));
  }
  for (const Access& other : accesses) {
    if (&other != &write && write.overlaps(other) && !is_declared_overwrite(step, write, other)) {
      fail<InvalidPlan>("{} writes over one of its own operands", describe(step));
    }
  }
}

void check_values_survive(const Plan& plan) {
  enum class State : std::uint8_t { unwritten, intact, overwritten };
  std::vector<State> states(plan.tensors.size());
  std::map<std::size_t, Access> intact;  // By their ends. They do not overlap.
  for (const Step& step : plan.steps) {
    const std::vector<Access> accesses = plan.accesses(step);  // Reads come first.
    for (const Access& access : accesses) {
      if (access.region != Region::arena) continue;
      if (!access.writes) {
        if (states[slot(access.tensor)] == State::intact) continue;
        fail<InvalidPlan>("{} reads a tensor that is unwritten or overwritten", describe(step));
      }
      check_write(plan, step, access, accesses);
      const bool is_scratch = access.tensor == TensorId::none;
      if (!is_scratch && states[slot(access.tensor)] == State::overwritten)
        fail<InvalidPlan>("{} adds columns to a tensor that is overwritten", describe(step));
      auto value = intact.upper_bound(access.begin);
      for (; value != intact.end() && value->second.overlaps(access); value = intact.erase(value))
        states[slot(value->second.tensor)] = State::overwritten;
      if (is_scratch) continue;
      states[slot(access.tensor)] = State::intact;
      if (access.begin < access.end) intact.emplace(access.end, access);
    }
  }
}

void check_sweep(const Plan& plan, std::span<const Step> sweep) {
  const std::size_t leader = sweep.front().sweep.feeders;
  for (std::size_t i = 1; i < sweep.size(); ++i) {
    if (!sweep[i].waits.empty())
      fail<InvalidPlan>("{} waits in the middle of a sweep", describe(sweep[i]));
    for (const Access& later : plan.accesses(sweep[i])) {
      for (std::size_t k = 0; k < i; ++k) {
        const bool keeps_pace = k < leader && i >= leader ? later.is_fed : later.is_by_rows;
        for (const Access& earlier : plan.accesses(sweep[k])) {
          const bool are_same_rows = earlier.is_by_rows && keeps_pace &&
                                     earlier.begin == later.begin && earlier.end == later.end;
          if (earlier.conflicts_with(later) && !are_same_rows)
            fail<InvalidPlan>("{} shares more than its own rows with its sweep",
                              describe(sweep[i]));
        }
      }
    }
  }
}

}  // namespace

void verify(const std::vector<const Plan*>& plans) {
  OrderProof proof;
  for (int step = 0; step < 2; ++step) {
    for (const Plan* plan : plans) proof.run(*plan);
  }
  for (const Plan* plan : plans) {
    check_values_survive(*plan);
    for (const Step& step : plan->steps) {
      if (step.sweep.steps > 1) check_sweep(*plan, {&step, step.sweep.steps});
    }
  }
}

}  // namespace learner::compiler
