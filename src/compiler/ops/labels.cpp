#include "compiler/ops/labels.hpp"

#include "base/error.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {

CheckedLabels check_labels(Graph& graph, TensorId scores, TensorId labels,
                           std::optional<int> ignored, const std::string& where) {
  const Index classes = ChannelSplit(graph[scores].shape).channels;
  const Index rows = graph[scores].count() / classes;
  if (graph[labels].count() != rows) {
    fail("its scores of shape {} need {} labels, but the second bottom has shape {}",
         to_string(graph[scores].shape), rows, to_string(graph[labels].shape));
  }
  return check_indices(
      graph, labels, classes, ignored, where + ": the label",
      fmt::format("is outside the {} classes, 0 to {}; raise num_output of the layer "
                  "that gives the scores, or correct the label",
                  classes, classes - 1));
}

CheckedLabels check_indices(Graph& graph, TensorId indices, Index count, std::optional<int> ignored,
                            std::string subject, std::string complaint, Index barred) {
  const CheckedLabels checked{.labels = to_layout(graph, indices, Layout::plain),
                              .counted = graph.add_tensor({}),
                              .rule = {graph[indices].count(), count, ignored.has_value(),
                                       static_cast<float>(ignored.value_or(0)), barred}};
  const TensorId fault = graph.add_tensor({sizeof(Fault)}, Layout::plain, ElementType::u8);
  graph.emit(CheckLabels(checked.rule), {checked.labels, graph.pass_values},
             {checked.counted, fault, graph.error_flag});
  graph.checks.push_back({fault, checked.labels, std::move(subject), std::move(complaint)});
  return checked;
}

OpTraits CheckLabels::traits() const {
  return {.name = "CheckLabels",
          .scratch_bytes = full_reduction_scratch(rule.rows, Functor::kSums)};
}

Accuracies accuracy(Graph& graph, TensorId scores, const CheckedLabels& labels, Index top_k) {
  const LabelRule& rule = labels.rule;
  const TensorId hits = graph.add_tensor({rule.rows});
  graph.emit(TopKHits(rule, top_k), {scores, labels.labels}, {hits});
  const Accuracies result{graph.add_tensor({}), graph.add_tensor({rule.classes})};
  graph.emit(HitRate(rule, false), {hits, labels.labels}, {result.overall});
  graph.emit(HitRate(rule, true), {hits, labels.labels}, {result.by_class});
  graph[result.by_class].samples = graph[result.overall].samples;
  return result;
}

OpTraits TopKHits::traits() const { return {.name = "TopKHits"}; }

OpTraits HitRate::traits() const {
  return {.name = "HitRate",
          .scratch_bytes = column_reduction_scratch(rule.rows, columns, Functor::kSums)};
}

}  // namespace learner::compiler::ops
