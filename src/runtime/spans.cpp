#include "runtime/spans.hpp"

#include <algorithm>

namespace learner {

PassTimes pass_times(const std::vector<PlanSpans>& runs) {
  PassTimes times;
  for (const PlanSpans& run : runs) {
    const auto communicates = [&](std::size_t step) {
      return run.plan->steps[step].node.stream == StreamId::communication;
    };
    double computed_until = 0;
    for (std::size_t i = 0; i < run.steps.size(); ++i) {
      const Step& step = run.plan->steps[i];
      const PlanSpans::Span& span = run.steps[i];
      const bool computes = step.node.stream == StreamId::compute;
      const bool is_collective = step.node.op->traits().is_collective;
      if (communicates(i) || is_collective) times.exchanging += span.seconds();
      if (!computes) continue;
      if (is_collective) times.waiting += span.seconds();
      if (std::ranges::any_of(step.waits, communicates))
        times.waiting += span.begin - computed_until;
      computed_until = span.end;
    }
    if (std::ranges::any_of(run.plan->joins, communicates))
      times.waiting += run.seconds - computed_until;
    times.whole += run.seconds;
  }
  return times;
}

}  // namespace learner
