#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

#include "compiler/graph/graph.hpp"
#include "compiler/passes/target.hpp"

namespace learner::compiler {

// A training pass as memory fitting sees it: which tasks write and read which pieces of the arena.
struct Dataflow {
  using Id = std::uint32_t;
  using Ids = std::pmr::vector<Id>;

  // An arena tensor that has memory of its own.
  struct Value {
    TensorId tensor;
    Index bytes;
    Ids writers;  // Several if they each write some of its columns.
    Id last_forward_use = 0;
    bool is_read_backward = false;
    // Whether its writers give the same bits when they run again in backward.
    bool is_repeatable = true;
    double seconds = 0;  // The time that its writers take.
  };
  // One node of the graph, at the same index.
  struct Task {
    Ids reads, writes;
    Ids replaceable;  // The reads whose memory the first write may take over.
    Index scratch_bytes;
    double seconds;
  };

  // The graph must have no views.
  Dataflow(const Graph& graph, const Target& target);

  bool is_forward(const Value& value) const { return value.writers.back() < turn; }

  // The search walks the short lists thousands of times, so they are stored contiguously.
  std::pmr::monotonic_buffer_resource lists;
  std::vector<Value> values;
  std::vector<Task> tasks;
  // For each arena tensor, its value, or that of the wider tensor that holds it.
  std::vector<Id> value_of;
  Id turn = 0;  // The first task of backward.
};

// How the backward pass gets an activation from the forward pass.
enum class ActivationPolicy : std::uint8_t { kept, recomputed, offloaded };

// The schedule that results from a policy for each value, and how much of the arena it uses at each
// slot. A value is restored just before the backward pass first needs it, and then stays, so no
// task runs more than twice.
class Timeline {
 public:
  using Id = Dataflow::Id;

  struct ScheduleSlot {
    Id task;
    bool is_repeat;
  };
  // The copies of an offloaded value come before these schedule slots.
  struct Offload {
    Id value;
    Id leaves, returns;
  };

  explicit Timeline(const Dataflow& flow) : flow_(flow) {}

  // `policies` has an entry for each value. A search calls this often, so it reuses its memory.
  void play(const std::vector<ActivationPolicy>& policies);

  // Uses the memory that is left below `level` to give the copies more time, so that compute need
  // not wait.
  void make_time_for_copies(Index level, double bytes_per_second);

  const std::vector<ScheduleSlot>& moments() const { return moments_; }
  const std::vector<Offload>& offloads() const { return offloads_; }
  // Whether a value that is not kept is ever restored.
  bool is_restored(Id value) const { return is_restored_[value] != 0; }

  Index peak_bytes() const;
  Index host_bytes() const;
  // Zero if the pass stays within `level`. Otherwise it grows with the size and the duration of the
  // excess.
  double excess_over(Index level) const;

 private:
  // A value lives as up to three tensors: the first, a recomputed one and a fetched one.
  Id tensor_of(Id value, ActivationPolicy origin) const {
    return 3 * value + static_cast<Id>(origin);
  }
  void restore(Id needed, const std::vector<ActivationPolicy>& policies);
  void count_bytes(const std::vector<ActivationPolicy>& policies);

  const Dataflow& flow_;
  std::vector<ScheduleSlot> moments_;
  std::vector<Offload> offloads_;
  std::vector<Index> live_bytes_;  // At each schedule slot.
  std::vector<char> is_restored_, is_repeated_;
  std::vector<Id> first_use_, last_use_, wanted_;
};

// Rewrites the graph of `flow` with the recomputations and copies of a timeline that was played
// with `policies`.
Graph follow_timeline(Graph graph, const Dataflow& flow,
                      const std::vector<ActivationPolicy>& policies, const Timeline& timeline);

}  // namespace learner::compiler
