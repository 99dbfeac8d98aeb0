#include "monitor/caffe_log.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <array>

namespace learner::monitor::caffe_log {
namespace {

std::vector<std::string> value_lines(const std::vector<backend::OutputValues>& outputs) {
  std::vector<std::string> lines;
  for (const backend::OutputValues& output : outputs) {
    for (const double value : output.values) {
      lines.push_back(fmt::format("{} = {:g}", output.name, value));
      if (output.loss_weight == 0) continue;
      lines.back() +=
          fmt::format(" (* {:g} = {:g} loss)", output.loss_weight, output.loss_weight * value);
    }
  }
  return lines;
}

void numbered_outputs(const char* net, const std::vector<backend::OutputValues>& outputs) {
  int number = 0;
  for (const std::string& line : value_lines(outputs)) {
    LOG(INFO) << fmt::format("    {} net output #{}: {}", net, number++, line);
  }
}

}  // namespace

void solving(const std::string& net_name) { LOG(INFO) << "Solving " << net_name; }

void progress(int iteration, int steps, double seconds, int display, double loss) {
  LOG(INFO) << fmt::format("Iteration {} ({:g} iter/s, {:g}s/{} iters), loss = {:g}", iteration,
                           seconds > 0 ? steps / seconds : 0, seconds, display, loss);
}

void train_outputs(const std::vector<backend::OutputValues>& outputs) {
  numbered_outputs("Train", outputs);
}

void rate(int iteration, double rate) {
  LOG(INFO) << fmt::format("Iteration {}, lr = {:g}", iteration, rate);
}

void final_loss(int iteration, double loss) {
  LOG(INFO) << fmt::format("Iteration {}, loss = {:g}", iteration, loss);
}

void testing(int iteration, std::size_t net) {
  LOG(INFO) << fmt::format("Iteration {}, Testing net (#{})", iteration, net);
}

void test_loss(double loss) { LOG(INFO) << fmt::format("Test loss: {:g}", loss); }

void test_outputs(const std::vector<backend::OutputValues>& outputs) {
  numbered_outputs("Test", outputs);
}

void scores(double loss, const std::vector<backend::OutputValues>& outputs) {
  LOG(INFO) << fmt::format("Loss: {:g}", loss);
  for (const std::string& line : value_lines(outputs)) LOG(INFO) << line;
}

void times(double step_seconds, double forward_share, int steps) {
  const double step = 1e3 * step_seconds;
  LOG(INFO) << fmt::format("Average Forward pass: {:g} ms.", step * forward_share);
  LOG(INFO) << fmt::format("Average Backward pass: {:g} ms.", step * (1 - forward_share));
  LOG(INFO) << fmt::format("Average Forward-Backward: {:g} ms.", step);
  LOG(INFO) << fmt::format("Total Time: {:g} ms.", step * steps);
}

void snapshotting_weights(const std::string& file, bool is_hdf5) {
  LOG(INFO) << "Snapshotting to " << (is_hdf5 ? "HDF5" : "binary proto") << " file " << file;
}

void snapshotting_state(const std::string& file, bool is_hdf5) {
  LOG(INFO) << "Snapshotting solver state to " << (is_hdf5 ? "HDF5" : "binary proto") << " file "
            << file;
}

void stopped_early() { LOG(INFO) << "Optimization stopped early."; }

void done() { LOG(INFO) << "Optimization Done."; }

}  // namespace learner::monitor::caffe_log

namespace learner::monitor {
namespace {

void log_probe(const char* pass, const compiler::Graph::Probe& probe, const char* part,
               double magnitude) {
  constexpr std::array kKinds{"bottom", "param", "top"};
  LOG(INFO) << fmt::format("    [{}] Layer {}, {} blob {} {}: {:g}", pass, probe.layer,
                           kKinds[static_cast<std::size_t>(probe.kind)], probe.blob, part,
                           magnitude);
}

}  // namespace

void log_probes(const compiler::Graph& graph, const std::vector<backend::Magnitudes>& found) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (graph.probes[i].kind != compiler::Graph::Probe::Kind::bottom)
      log_probe("Forward", graph.probes[i], "data", found[i].value);
  }
  for (std::size_t i = found.size(); i-- > 0;) {
    if (const std::optional<double>& gradient = found[i].gradient)
      log_probe("Backward", graph.probes[i], "diff", *gradient);
  }
}

}  // namespace learner::monitor
