#include "runtime/spans.hpp"

namespace learner {

PassTimes pass_times(const std::vector<PlanSpans>& runs) {
  PassTimes times;
  for (const PlanSpans& run : runs) {
    double computed_until = 0;
    for (std::size_t i = 0; i < run.steps.size(); ++i) {
      const Step& step = run.plan->steps[i];
      const PlanSpans::Span& span = run.steps[i];
      const bool computes = step.node.stream == StreamId::compute;
      const bool is_collective = step.node.op->traits().is_collective;
      if (!computes || is_collective) times.exchanging += span.seconds();
      if (!computes) continue;
      if (is_collective) times.waiting += span.seconds();
      if (!step.waits.empty()) times.waiting += span.begin - computed_until;
      computed_until = span.end;
    }
    if (!run.plan->joins.empty()) times.waiting += run.seconds - computed_until;
    times.whole += run.seconds;
  }
  return times;
}

}  // namespace learner
