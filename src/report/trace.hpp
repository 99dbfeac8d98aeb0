#pragma once

// Timelines in the JSON form of Chrome's trace events, which Perfetto opens. Each rank is a
// process, and each stream a thread.

#include <string>
#include <vector>

#include "runtime/spans.hpp"

namespace learner {

// One rank's events, with times counted from `origin`.
std::string trace_events(const std::vector<std::vector<PlanSpans>>& steps,
                         std::chrono::steady_clock::time_point origin, int rank,
                         const std::string& host);

// The whole file, from the events of each rank.
std::string trace_file(const std::vector<std::string>& events);

}  // namespace learner
