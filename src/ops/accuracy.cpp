#include "ops/accuracy.hpp"

#include "graph/graph.hpp"

namespace learner::ops {

Accuracies accuracy(Graph& graph, TensorId scores, const CheckedLabels& labels, Index top_k) {
  const LabelRule& rule = labels.rule;
  const TensorId hits = graph.add_tensor({rule.rows});
  graph.emit(TopKHits(rule, top_k), {scores, labels.labels}, {hits});
  const Accuracies result{graph.add_tensor({}), graph.add_tensor({rule.classes})};
  graph.emit(HitRate(rule, false), {hits, labels.labels}, {result.overall});
  graph.emit(HitRate(rule, true), {hits, labels.labels}, {result.by_class});
  return result;
}

OpTraits TopKHits::traits() const { return {.name = "TopKHits"}; }

OpTraits HitRate::traits() const {
  return {.name = "HitRate",
          .scratch_bytes = column_reduction_scratch(rule.rows, columns, Functor::kSums)};
}

}  // namespace learner::ops
