#include "report/trace.hpp"

#include <fmt/ranges.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <array>

#include "base/error.hpp"
#include "base/unicode.hpp"

namespace learner {
namespace {

constexpr std::array<const char*, kStreamCount> kStreamNames{"compute", "communication", "upload",
                                                             "offload", "fetch"};

std::string json_string(std::string_view text) {
  google::protobuf::Value value;
  value.set_string_value(composed(text));  // JSON takes only Unicode.
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(value, &json).ok())
    fail("cannot write \"{}\" as JSON", text);
  return json;
}

std::string naming_event(const char* what, int rank, std::size_t stream, const std::string& name) {
  return fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", what,
                     rank + 1, stream + 1, json_string(name));
}

}  // namespace

// Ids count from 1, because Perfetto takes 0 for the idle process.
std::string trace_events(const std::vector<std::vector<PlanSpans>>& steps,
                         std::chrono::steady_clock::time_point origin, int rank,
                         const std::string& host) {
  std::vector<std::string> events{
      naming_event("process_name", rank, 0, fmt::format("rank {} on {}", rank, host))};
  std::array<bool, kStreamCount> is_used{};
  for (std::size_t number = 0; number < steps.size(); ++number) {
    for (const PlanSpans& run : steps[number]) {
      const double start = std::chrono::duration<double>(run.start - origin).count();
      for (std::size_t i = 0; i < run.steps.size(); ++i) {
        const Node& node = run.plan->steps[i].node;
        const auto stream = static_cast<std::size_t>(node.stream);
        is_used.at(stream) = true;
        events.push_back(fmt::format(
            R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{"layer":{},"step":{}}}}})",
            json_string(node.op->traits().name + " " + node.label.layer),
            node.label.backward ? "backward" : "forward", rank + 1, stream + 1,
            1e6 * (start + run.steps[i].begin), 1e6 * run.steps[i].seconds(),
            json_string(node.label.layer), number));
      }
    }
  }
  for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
    if (is_used.at(stream))
      events.push_back(naming_event("thread_name", rank, stream, kStreamNames.at(stream)));
  }
  return fmt::format("{}", fmt::join(events, ",\n"));
}

std::string trace_file(const std::vector<std::string>& events) {
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n",
                     fmt::join(events, ",\n"));
}

}  // namespace learner
