#include "engine/net.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/ops/labels.hpp"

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

Shard Net::shard_of(const World& world, const CompiledNet& net, Index start, Index round_batches) {
  return {.start = start,
          .batch = net.net.graph.batch,
          .round_batches = round_batches,
          .rank = world.rank(),
          .ranks = world.size(),
          .micro_batches = net.program.micro_batches,
          .streams = net.batch() * world.size()};
}

Net::Net(Replica& replica, const CompiledNet& net, const Shard& shard)
    : replica_(replica),
      net_(net),
      shard_(shard),
      batches_(replica.world, replica.device, net, replica.seed, shard_),
      executor_(replica.device, net.program, replica.state, replica.arena.get()) {}

void Net::load_batch(int pass, StepSize size, Requests requests) {
  const Loader::Batch batch = batches_.take();
  if (damage_.empty()) damage_ = batch.damage;
  const PassValues values{replica_.seed, batch.first_sample, size, pass, requests};
  const Graph& graph = net_.net.graph;
  std::memcpy(batch.buffer + graph[graph.pass_values].address.offset, &values, sizeof(values));
  executor_.load(batch.buffer);
  if (++loaded_ > Executor::kInFlight) batches_.give_back();
}

void Net::enqueue_step(StepSize size, Requests requests) {
  for (int pass = 0; pass < net_.program.passes; ++pass) {
    load_batch(pass, size, requests);
    executor_.enqueue(pass);
  }
  executor_.request_result();
}

std::vector<PlanSpans> Net::trace_step(StepSize size, Requests requests) {
  std::vector<PlanSpans> spans;
  for (int pass = 0; pass < net_.program.passes; ++pass) {
    load_batch(pass, size, requests);
    for (PlanSpans& plan : executor_.run_traced(pass)) spans.push_back(std::move(plan));
  }
  executor_.request_result();
  return spans;
}

void Net::enqueue_pass() {
  for (int slice = 0; slice < net_.program.micro_batches; ++slice) {
    load_batch(slice);
    executor_.enqueue_without_update(slice);
  }
  executor_.request_result();
}

wire::RunPosition::RecurrentState Net::gather_recurrent_state() {
  wire::RunPosition::RecurrentState all;
  for (const Graph::RecurrentState& part : net_.net.graph.recurrent_state) {
    const std::vector<float> values =
        replica_.world.gather_rows(executor_.read_recurrent_state(part));
    all.add_parts()->mutable_values()->Add(values.begin(),
                                           values.begin() + part.count * shard_.ranks);
  }
  return all;
}

bool Net::scatter_recurrent_state(const wire::RunPosition::RecurrentState& all) {
  const std::vector<Graph::RecurrentState>& parts = net_.net.graph.recurrent_state;
  const auto fits = [&](const Graph::RecurrentState& part,
                        const wire::RunPosition::RecurrentState::Part& stored) {
    return stored.values_size() == part.count * shard_.ranks;
  };
  if (!std::ranges::equal(parts, all.parts(), fits)) return parts.empty();
  for (int i = 0; i < all.parts_size() && shard_.rank < shard_.ranks; ++i)
    executor_.write_recurrent_state(parts[i],
                                    all.parts(i).values().data() + parts[i].count * shard_.rank);
  return true;
}

void Net::continue_streams(Net& earlier) {
  const std::vector<Graph::RecurrentState>& parts = net_.net.graph.recurrent_state;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    std::vector<float> values =
        earlier.executor_.read_recurrent_state(earlier.net_.net.graph.recurrent_state[i]);
    values.resize(parts[i].count);
    executor_.write_recurrent_state(parts[i], values.data());
  }
}

void Net::restart_streams() {
  for (const Graph::RecurrentState& part : net_.net.graph.recurrent_state)
    executor_.write_recurrent_state(part, std::vector<float>(part.count).data());
}

StepResult Net::take_result() {
  StepResult result = executor_.take_result();
  if (result.failed_check) throw Error(describe(*result.failed_check));
  if (result.some_check_failed) replica_.world.await_end();
  return result;
}

std::string Net::describe(const StepResult::FailedCheck& failed) const {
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
