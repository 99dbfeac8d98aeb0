#include "ops/carried.hpp"

#include "ops/deposit.hpp"
#include "ops/loss_terms.hpp"
#include "ops/view.hpp"

namespace learner::ops {

Carried::Carried(Graph& graph, Shape shape) : graph_(graph) {
  const Index count = element_count(shape);
  address_ = graph.reserve_derived(count * sizeof(float));
  graph.carried.push_back({address_.offset, count});
  // A copy, because backward reads it after the next values have taken its place.
  received_ = view(graph, in_fp32(graph, graph.add_range(address_, count)), std::move(shape));
}

void Carried::pass_on(TensorId values) const {
  const Index count = graph_[values].count();
  graph_.emit(Deposit({.count = count, .restarts = false}), {values, graph_.pass_values},
              {graph_.add_range(address_, count)});
}

}  // namespace learner::ops
