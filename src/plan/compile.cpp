#include "plan/compile.hpp"

#include <algorithm>

#include "passes/elide_deposits.hpp"
#include "passes/exchange.hpp"
#include "passes/fuse.hpp"
#include "passes/prune.hpp"
#include "plan/place.hpp"
#include "plan/schedule.hpp"
#include "plan/verify.hpp"

namespace learner {
namespace {

Plan make_plan(const Graph& graph, const Target& target) {
  Plan plan = schedule(graph, target);
  place(plan);
  add_events(plan);
  return plan;
}

// A bucket ends where a gradient does. The statistics and the report go with the last gradient.
std::vector<std::size_t> bucket_cuts(const StateLayout& state, const ReportLayout& report) {
  std::vector<std::size_t> cuts{report.shared_end};
  for (const std::size_t offset : state.offsets) {
    if (offset > 0 && offset < state.learned_end) cuts.push_back(offset);
  }
  std::ranges::sort(cuts);
  return cuts;
}

}  // namespace

Program compile(Graph graph, const ParameterTable& table, const StateLayout& state,
                const Target& target, const CompileOptions& options) {
  const std::optional<Training>& training = options.training;
  Program program;
  program.passes = training ? training->passes : 1;
  program.summed_ranks = training ? training->ranks : 1;
  for (const Graph::ParameterUse& use : graph.parameters) {
    graph[use.tensor].address = {Region::weights, state.offsets[use.parameter]};
  }

  if (options.fuse) fuse_affine_chains(graph);
  program.report = emit_report(graph, training ? state.sums_end : 0, program.passes);
  if (training) emit_gradients(graph, state, program.passes);
  prune(graph);
  elide_deposits(graph);
  if (program.passes > 1) program.accumulate = make_plan(graph, target);
  if (program.summed_ranks > 1) exchange_in_buckets(graph, bucket_cuts(state, program.report));
  program.last = make_plan(graph, target);
  if (training) {
    graph.nodes.clear();
    emit_update(graph, table, state, program.report, *training);
    program.update = make_plan(graph, target);
  }

  program.input_bytes = graph.input_bytes;
  program.constants = std::move(graph.constants);
  verify(program.plans());
  return program;
}

}  // namespace learner
