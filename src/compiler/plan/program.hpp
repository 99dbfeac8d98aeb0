#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/graph.hpp"
#include "compiler/graph/topology.hpp"
#include "compiler/ops/update.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::compiler {

// Where the parameters lie in the weights region: first the trained ones, in the order in which the
// backward pass finishes them; then the running sums; then the frozen ones. A parameter's optimizer
// state, and its gradient or accumulated statistic, have the same offset in their own regions.
struct StateLayout {
  // Without a training graph, every parameter is frozen.
  StateLayout(const ParameterTable& table, const Graph* training, const ops::UpdateRule& rule = {});
  StateLayout() = default;

  bool learns(ParameterId id) const { return offsets[id] < learned_end; }

  // The history region holds each buffer of optimizer state in turn, then one float for each
  // trained blob, the LossScale, and any average of the parameters that change.
  std::size_t cosines_offset() const { return histories * learned_end; }
  std::size_t loss_scale_offset() const {
    return cosines_offset() + learned.size() * sizeof(float);
  }
  std::size_t average_offset() const {
    return round_up(loss_scale_offset() + sizeof(ops::LossScale), kAlignment);
  }
  std::size_t history_bytes() const { return average_offset() + average_bytes; }

  int histories = 1;

  std::vector<std::size_t> offsets;
  std::vector<ParameterId> learned;  // In the order of their offsets.
  std::size_t learned_end = 0;
  std::size_t sums_end = 0;
  std::size_t bytes = 0;
  std::size_t average_bytes = 0;
};

std::size_t padded_bytes(const Parameter& parameter);

constexpr Index floats_in(std::size_t bytes) { return static_cast<Index>(bytes / sizeof(float)); }

// The result that a step returns to the host, as offsets in the exchange region. It follows the
// gradients, so that [begin, shared_end) is summed over the ranks with their last bucket; the rest
// is the rank's own.
struct ResultLayout {
  struct Output {
    bool operator==(const Output&) const = default;

    std::string name;
    float loss_weight;
    std::size_t offset;
    Index count;
  };

  // Sums over the passes.
  struct Probe {
    bool operator==(const Probe&) const = default;

    std::size_t value, gradient;
    bool has_gradient = false;
  };

  bool operator==(const ResultLayout&) const = default;

  std::size_t begin = 0;
  std::size_t requests = 0, error_flag = 0, loss = 0;
  std::vector<Output> outputs;
  std::vector<Probe> probes;  // One for each of the graph's probes.
  std::size_t shared_end = 0;
  std::vector<Output> recordings;
  std::size_t gate = 0;
  std::optional<std::size_t> loss_scale;  // The factor in the gradients, if they are scaled.
  std::vector<std::size_t> faults;        // One for each of the graph's checks.
  std::size_t end = 0;
};

// A net compiled for one target. A training step runs `accumulate` for each pass but the last, then
// `last`, then `update`. A net that only runs forward has no update. Before any of them, `setup`
// fills the derived region, and it runs again whenever the weights are changed from outside.
struct Program {
  // A collective of `last`, as it was before it was lowered to messages.
  struct Exchange {
    std::string op;
    NodeLabel label;
    std::size_t bytes;
  };

  // The plans of one step.
  std::vector<const Plan*> plans() const;
  // How often a step runs one of those.
  int runs_of(const Plan& plan) const {
    return accumulate && &plan == &*accumulate ? passes - 1 : 1;
  }
  int iter_size() const { return passes / micro_batches; }
  std::size_t arena_bytes() const;
  std::size_t exchange_bytes() const;
  // Equal on two ranks if they have the same collectives in the same order.
  std::uint64_t collective_signature() const;

  Plan setup;
  std::optional<Plan> accumulate;
  Plan last;
  std::optional<Plan> update;

  ResultLayout result;
  std::size_t input_bytes = 0;
  std::size_t derived_bytes = 0;
  std::vector<Graph::RecurrentState> recurrent_state;
  std::vector<std::byte> constants;
  std::size_t host_bytes = 0;
  int passes = 1;               // Per step: iter_size times micro_batches.
  int micro_batches = 1;        // Per batch. The step's result adds them up.
  DataParallelConfig parallel;  // The step's result is the sum over these ranks.
  std::vector<Exchange> exchanges;
};

}  // namespace learner::compiler
