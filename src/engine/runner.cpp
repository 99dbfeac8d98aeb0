#include "engine/runner.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/ops/labels.hpp"

namespace learner::engine {

using compiler::Graph;

namespace {

// A plan that has run so often will probably run long enough to justify autotuning its
// convolutions.
constexpr Index kPassesBeforeAutotuning = 200;

// Follows a tensor back through the first input of each op.
compiler::TensorId first_ancestor(const Graph& graph, compiler::TensorId tensor) {
  for (std::size_t position = graph.nodes.size(); position-- > 0;) {
    const compiler::Node& node = graph.nodes[position];
    if (std::ranges::count(node.outputs, tensor) > 0) tensor = node.inputs.front();
  }
  return tensor;
}

std::string describe_check(const caffe::NetGraph& net,
                           const backend::StepResult::FailedCheck& failed,
                           const Runner::DescribeRecord& describe_record) {
  const Graph::Check& check = net.graph.checks[failed.check];
  const compiler::TensorId ancestor = first_ancestor(net.graph, check.checked);
  std::string record;
  for (const caffe::DataInputs& inputs : net.data) {
    const bool is_image = inputs.images && ancestor == inputs.images->pixels;
    if (!describe_record || (!is_image && std::ranges::count(inputs.fields, ancestor) == 0))
      continue;
    const Index row = failed.fault.position * inputs.batch / net.graph[check.checked].count();
    record = " in " + describe_record(inputs.layer, failed.fault.first_sample, row);
  }
  const float value = failed.fault.value;
  const bool is_whole = !std::isnan(ops::LabelRule::whole(value));
  return fmt::format("{} {:g}{} {}", check.subject, value, record,
                     is_whole ? check.complaint
                              : "is not a whole number; correct it, or check whether its data "
                                "layer scales or resizes it");
}

}  // namespace

Runner::Runner(Replica& replica, std::size_t index, backend::HostHandler on_host)
    : replica_(replica),
      plans_(replica, index),
      executor_(replica.device, replica.state, replica.arena, std::move(on_host)) {
  replica.arena.reserve(replica.model.memory_use().arena);  // So that no later net moves it.
  for (std::size_t i = 0; i <= backend::Executor::kInFlight; ++i)
    staged_.emplace_back(replica.device, backend::MemoryKind::pinned);
  for (backend::Buffer& staged : staged_) {
    if (first_plan()->sources.empty()) staged.reserve(first_plan()->program.input_bytes);
  }
}

void Runner::select(const PlanKey& key) {
  // Another plan would overwrite the arena of the one that is waiting for the layer.
  if (replica_.is_in_host_layer)
    fail("a Python layer cannot run its own net, or read that net's blobs; use its bottoms");
  PlanCache::Entry& entry = plans_.find(key);
  executor_.select(entry.loaded,
                   &entry == &plans_.first() || ++entry.uses > kPassesBeforeAutotuning);
  selected_ = entry.plan;
  plans_.trim();
}

std::byte* Runner::stage(const Pass& pass, const TopValues& gradients) {
  const caffe::NetGraph& net = selected_->net;
  backend::Buffer& staged = staged_[passes_staged_++ % staged_.size()];
  staged.reserve(selected_->program.input_bytes);
  std::byte* buffer = staged.get();
  if (!net.data.empty()) pass.write_records(net, buffer);
  for (const auto& [top, gradient] : gradients) {
    const caffe::NetGraph::Top* computed = net.top(top);
    if (computed != nullptr && std::ssize(gradient->values) != element_count(computed->shape))
      fail("the gradient of \"{}\" has shape {}, but the forward pass gave it the shape {}",
           computed->name, to_string(gradient->shape), to_string(computed->shape));
  }
  for (const auto& [tensors, given] :
       {std::tie(net.inputs, pass.values), std::tie(net.given_gradients, gradients)}) {
    for (const auto& [top, id] : tensors) {
      const compiler::Tensor& tensor = net.graph[id];
      const auto found = given.find(top);
      if (found == given.end() || std::ssize(found->second->values) != tensor.count()) {
        std::memset(buffer + tensor.address.offset, 0, tensor.bytes());
      } else {
        std::memcpy(buffer + tensor.address.offset, found->second->values.data(), tensor.bytes());
      }
    }
  }
  return buffer;
}

void Runner::load(std::byte* buffer, const compiler::PassValues& values) {
  const Graph& graph = selected_->net.graph;
  std::memcpy(buffer + graph[graph.pass_values].address.offset, &values, sizeof(values));
  executor_.load(buffer);
}

void Runner::read_streams(Streams& streams) {
  const std::vector<std::size_t>& layers = selected_->net.recurrent_layers;
  std::vector<std::vector<float>> parts = executor_.read_recurrent_state();
  for (const std::size_t layer : layers) streams.erase(layer);
  for (std::size_t i = 0; i < layers.size(); ++i) streams[layers[i]].push_back(std::move(parts[i]));
}

void Runner::write_streams(const Streams& streams) {
  const std::vector<std::size_t>& layers = selected_->net.recurrent_layers;
  std::vector<std::vector<float>> parts(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const std::size_t first_of_layer = std::ranges::find(layers, layers[i]) - layers.begin();
    if (streams.contains(layers[i])) parts[i] = streams.at(layers[i])[i - first_of_layer];
  }
  executor_.write_recurrent_state(std::move(parts));
}

void Runner::request_result() {
  executor_.request_result();
  pending_.push_back(selected_);
}

PassResult Runner::take_result(const DescribeRecord& describe_record) {
  const std::shared_ptr<const CompiledNet> plan = std::move(pending_.front());
  pending_.pop_front();
  PassResult result{executor_.take_result(plan->program), {}, plan};
  if (plan->net.graph.objective == compiler::TensorId::none) result.loss = 0;
  // A caller may try again with other labels. In training, the flags keep later steps from
  // updating.
  if (result.failed_check && plan->key.mode == PlanKey::Mode::forward) executor_.clear_faults();
  if (result.failed_check)
    throw Error(describe_check(plan->net, *result.failed_check, describe_record));
  if (result.some_check_failed) replica_.world.await_end();
  const std::vector<Shape>& shapes = plan->net.fetched_shapes;
  const std::size_t own = result.recordings.size() - shapes.size();
  for (std::size_t i = 0; i < shapes.size(); ++i)
    result.fetched.push_back({shapes[i], std::move(result.recordings[own + i])});
  result.recordings.resize(own);
  return result;
}

void Runner::discard_results() {
  for (; !pending_.empty(); pending_.pop_front()) executor_.take_result(pending_.front()->program);
}

}  // namespace learner::engine
