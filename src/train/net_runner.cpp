#include "train/net_runner.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/labels.hpp"

namespace learner {
namespace {

// Follows a tensor back through the first input of each op.
TensorId first_ancestor(const Graph& graph, TensorId tensor) {
  for (std::size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    if (std::ranges::count(node.outputs, tensor) > 0) tensor = node.inputs.front();
  }
  return tensor;
}

}  // namespace

Shard NetRunner::shard_of(const World& world, const CompiledNet& net, Index start,
                          Index round_batches) {
  return {.start = start,
          .batch = net.net.graph.batch,
          .round_batches = round_batches,
          .rank = world.rank(),
          .ranks = world.size(),
          .slices = net.program.slices,
          .streams = net.batch() * world.size()};
}

NetRunner::NetRunner(Session& session, const CompiledNet& net, const Shard& shard)
    : session_(session),
      net_(net),
      shard_(shard),
      batches_(session.world, session.device, net, session.seed, shard_),
      executor_(session.device, net.program, session.state, session.arena.get()) {}

void NetRunner::load_batch(int pass, StepSize size, Requests requests) {
  const Loader::Batch batch = batches_.take();
  if (damage_.empty()) damage_ = batch.damage;
  const PassValues values{session_.seed, batch.first_sample, size, pass, requests};
  const Graph& graph = net_.net.graph;
  std::memcpy(batch.buffer + graph[graph.pass_values].address.offset, &values, sizeof(values));
  executor_.load(batch.buffer);
  if (++loaded_ > Executor::kInFlight) batches_.give_back();
}

void NetRunner::launch_step(StepSize size, Requests requests) {
  for (int pass = 0; pass < net_.program.passes; ++pass) {
    load_batch(pass, size, requests);
    executor_.launch(pass);
  }
  executor_.request_report();
}

std::vector<PlanSpans> NetRunner::trace_step(StepSize size, Requests requests) {
  std::vector<PlanSpans> spans;
  for (int pass = 0; pass < net_.program.passes; ++pass) {
    load_batch(pass, size, requests);
    for (PlanSpans& plan : executor_.run_traced(pass)) spans.push_back(std::move(plan));
  }
  executor_.request_report();
  return spans;
}

void NetRunner::launch_pass() {
  for (int slice = 0; slice < net_.program.slices; ++slice) {
    load_batch(slice);
    executor_.launch_without_update(slice);
  }
  executor_.request_report();
}

wire::RunPosition::Carried NetRunner::gather_carried() {
  wire::RunPosition::Carried all;
  for (const Graph::Carried& part : net_.net.graph.carried) {
    const std::vector<float> values = session_.world.gather_rows(executor_.read_carried(part));
    all.add_parts()->mutable_values()->Add(values.begin(),
                                           values.begin() + part.count * shard_.ranks);
  }
  return all;
}

bool NetRunner::deal_carried(const wire::RunPosition::Carried& all) {
  const std::vector<Graph::Carried>& parts = net_.net.graph.carried;
  const auto fits = [&](const Graph::Carried& part,
                        const wire::RunPosition::Carried::Part& stored) {
    return stored.values_size() == part.count * shard_.ranks;
  };
  if (!std::ranges::equal(parts, all.parts(), fits)) return parts.empty();
  for (int i = 0; i < all.parts_size() && shard_.rank < shard_.ranks; ++i)
    executor_.write_carried(parts[i], all.parts(i).values().data() + parts[i].count * shard_.rank);
  return true;
}

void NetRunner::continue_streams(NetRunner& earlier) {
  const std::vector<Graph::Carried>& parts = net_.net.graph.carried;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    std::vector<float> values = earlier.executor_.read_carried(earlier.net_.net.graph.carried[i]);
    values.resize(parts[i].count);
    executor_.write_carried(parts[i], values.data());
  }
}

void NetRunner::restart_streams() {
  for (const Graph::Carried& part : net_.net.graph.carried)
    executor_.write_carried(part, std::vector<float>(part.count).data());
}

Report NetRunner::take_report() {
  Report report = executor_.take_report();
  if (report.failed_check) throw Error(describe(*report.failed_check));
  if (report.some_check_failed) session_.world.await_end();
  return report;
}

std::string NetRunner::describe(const Report::FailedCheck& failed) const {
  const Graph& graph = net_.net.graph;
  const Graph::Check& check = graph.checks[failed.check];
  const TensorId ancestor = first_ancestor(graph, check.checked);
  std::string record;
  for (std::size_t i = 0; i < net_.sources.size(); ++i) {
    const DataInputs& inputs = net_.net.data[i];
    const bool is_image = inputs.images && ancestor == inputs.images->pixels;
    if (!is_image && std::ranges::count(inputs.fields, ancestor) == 0) continue;
    const Index row = failed.fault.position * inputs.batch / graph[check.checked].count();
    record = " in " + batches_.describe_record(i, failed.fault.first_sample, row);
  }
  const float value = failed.fault.value;
  const bool is_whole = !std::isnan(ops::LabelRule::whole(value));
  return fmt::format(
      "{} {:g}{} {}", check.subject, value, record,
      is_whole ? check.complaint
               : "is no whole number; correct it, or the scale or the resizing of its layer");
}

}  // namespace learner
