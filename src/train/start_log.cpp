#include "train/start_log.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "base/text.hpp"
#include "format/dialect.hpp"
#include "report/exchange_text.hpp"
#include "report/net_table.hpp"
#include "train/data_warnings.hpp"

namespace learner {
namespace {

void log_batches(const Session& session, double samples) {
  const CompiledNet& net = session.model.nets.front();
  const Index global = net.batch() * session.world.size();
  std::string more;
  if (const int passes = net.program.iter_size(); passes > 1) {
    more = fmt::format(" in each of {} passes ({} samples a step)", passes, global * passes);
  }
  if (!net.sources.empty()) {
    const Index records = net.sources.front()->size();
    more += fmt::format(", {:.3g} epochs of {} records", samples / static_cast<double>(records),
                        records);
  }
  LOG(INFO) << fmt::format("Batch {} per rank, global batch {}{}; random_seed: {}", net.batch(),
                           global, more, session.seed);
}

void log_exchange(const Session& session) {
  const CompiledNet& net = session.model.nets.front();
  for (const std::string& line : exchange_summary(net.program, session.device.target())) {
    LOG(INFO) << line;
  }
  for (const std::string& line : exchange_lines(net.program)) VLOG(1) << line;
  const auto couples = [](const Node& node) { return node.op->traits().couples_samples; };
  if (session.world.size() == 1 || std::ranges::none_of(net.net.graph.nodes, couples)) return;
  LOG(INFO) << (net.program.spread.options.shares_statistics
                    ? "BatchNorm takes its statistics over the global batch"
                    : "Each rank normalises with the statistics of its own batch; see --sync_bn");
}

void log_fields_without_effect(const Model& model, const SolverSpec& solver) {
  std::set<std::string> names = fields_without_effect(solver.param);
  for (const CompiledNet& compiled : model.nets) {
    names.merge(fields_without_effect(compiled.net.settings));
    for (const Net::Layer& layer : compiled.net.layers)
      names.merge(fields_without_effect(layer.spec.param));
  }
  LOG_IF(INFO, !names.empty()) << fmt::format("These fields have no effect here: {}",
                                              fmt::join(names, ", "));
}

}  // namespace

void warn_of_missed_share(const Model& model) {
  const double aim = model.budget.wish.share * static_cast<double>(model.budget.device_bytes());
  LOG_IF(WARNING, static_cast<double>(model.memory_use().device_bytes()) > aim)
      << fmt::format("No plan fits the {} of --lms_frac, so all of the memory may be used",
                     format_bytes(static_cast<std::size_t>(aim)));
}

void log_memory_pass(const Session& session) {
  const Model& model = session.model;
  warn_of_missed_share(model);
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < model.nets.size(); ++i) {
    const CompiledNet& net = model.nets[i];
    const bool is_test = i > 0 && model.nets.front().program.update;
    for (const std::string& line :
         relief_lines(net.program, net.net.graph.batch, net.relief, session.device.target().speeds))
      lines.push_back(is_test ? fmt::format("Test net #{}: {}", i - 1, line) : line);
  }
  if (lines.empty()) return;
  LOG(INFO) << fmt::format("The memory pass brings a rank from {} to {}, of the {} that it may use",
                           format_bytes(model.unaided_bytes),
                           format_bytes(model.memory_use().device_bytes()),
                           format_bytes(model.budget.device_bytes()));
  for (const std::string& line : lines) LOG(INFO) << "  " << line;
}

void log_start(const Session& session, const SolverSpec& solver, double samples) {
  LOG(INFO) << fmt::format("{}; rank 0 uses {} on {}", counted(session.world.size(), "rank"),
                           format_bytes(session.model.memory_use().device_bytes()),
                           session.device.description());
  log_memory_pass(session);
  for (const std::string& line :
       short_net_table(layer_rows(session.model.nets.front().net, session.model.table)))
    LOG(INFO) << line;
  log_batches(session, samples);
  log_fields_without_effect(session.model, solver);
  if (session.world.is_root()) warn_of_data(session.model);
  log_exchange(session);
  for (int i = 0; i < solver.param.test_iter_size(); ++i) {
    const CompiledNet& tested = session.model.nets[i + 1];
    const Index read = tested.batch() * solver.param.test_iter(i);
    if (tested.sources.empty() || read == 0 || read == tested.sources.front()->size()) continue;
    LOG(INFO) << fmt::format("A pass of test net #{} reads {} records, and its database has {}", i,
                             read, tested.sources.front()->size());
  }
}

}  // namespace learner
