#include "report/probe_log.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <array>

namespace learner {
namespace {

void log_probe(const char* pass, const Graph::Probe& probe, const char* part, double magnitude) {
  constexpr std::array kKinds{"bottom", "param", "top"};
  LOG(INFO) << fmt::format("    [{}] Layer {}, {} blob {} {}: {:g}", pass, probe.layer,
                           kKinds[static_cast<std::size_t>(probe.kind)], probe.blob, part,
                           magnitude);
}

}  // namespace

void log_probes(const Graph& graph, const std::vector<Magnitudes>& found) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (graph.probes[i].kind != Graph::Probe::Kind::bottom)
      log_probe("Forward", graph.probes[i], "data", found[i].value);
  }
  for (std::size_t i = found.size(); i-- > 0;) {
    if (const std::optional<double>& gradient = found[i].gradient)
      log_probe("Backward", graph.probes[i], "diff", *gradient);
  }
}

}  // namespace learner
