#include "compiler/graph/graph.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "compiler/graph/op.hpp"

namespace learner::compiler {
namespace {

// Where the samples lie in a result, given an operand that keeps them apart.
Samples passed_on(const Tensor& operand, const Tensor& result, bool is_view) {
  const Shape from = operand.stored_shape();
  const Shape to = result.stored_shape();
  if (is_view || from == to) return operand.samples;
  const std::optional<std::size_t> axis = operand.samples.axis_in(from);
  if (!axis || to.empty()) return kMixedSamples;
  const bool keeps_first_axes =
      std::ranges::mismatch(from, to).in1 - from.begin() > static_cast<Index>(*axis);
  return keeps_first_axes || to[0] % element_count(from, 0, *axis + 1) == 0 ? operand.samples
                                                                            : kMixedSamples;
}

Samples samples_of(const Graph& graph, const Node& node, const Tensor& result) {
  Samples found;
  for (const TensorId input : node.inputs) {
    if (input == TensorId::none) continue;
    const Tensor& operand = graph[input];
    if (found.are_apart()) {
      if (operand.shape == result.shape && operand.samples.are_apart() &&
          operand.samples.outer != found.outer)
        return kMixedSamples;
    } else if (operand.samples.are_apart()) {
      found = passed_on(operand, result, node.op->traits().is_view);
    } else if (operand.samples == kMixedSamples) {
      found = kMixedSamples;
    }
  }
  return found;
}

}  // namespace

Op::~Op() = default;

void Op::differentiate(Backward& /*backward*/) const {
  LOG(FATAL) << traits().name << " is differentiable but has no gradient rule";
}

Graph::Graph() {
  pass_values = add_input({sizeof(PassValues)}, Layout::plain, ElementType::u8);
  error_flag = add_tensor({});
}

TensorId Graph::add_tensor(Shape shape, Layout layout, ElementType type) {
  check_shape(shape);
  tensors.push_back({.shape = std::move(shape), .layout = layout, .type = type});
  return static_cast<TensorId>(tensors.size() - 1);
}

TensorId Graph::add_like(TensorId model) {
  const Tensor& tensor = (*this)[model];
  return add_tensor(tensor.shape, tensor.layout, tensor.type);
}

TensorId Graph::add_input(Shape shape, Layout layout, ElementType type) {
  const TensorId id = add_tensor(std::move(shape), layout, type);
  (*this)[id].address = {Region::inputs, input_bytes};
  input_bytes += round_up((*this)[id].bytes(), kAlignment);
  return id;
}

TensorId Graph::add_batch_input(Shape shape, Layout layout, ElementType type) {
  const TensorId id = add_input(std::move(shape), layout, type);
  // A source with another batch than the net's advances in proportion.
  (*this)[id].samples = {Samples::Kind::apart, 1, std::gcd((*this)[id].shape.at(0), batch)};
  return id;
}

void Graph::add_node(Node node) {
  for (const TensorId output : node.outputs) {
    if (output != TensorId::none)
      (*this)[output].samples = samples_of(*this, node, (*this)[output]);
  }
  nodes.push_back(std::move(node));
}

TensorId Graph::add_constant(Shape shape, std::span<const float> values) {
  return add_constant_bytes(std::move(shape), std::as_bytes(values));
}

TensorId Graph::add_constant_bytes(Shape shape, std::span<const std::byte> values) {
  const TensorId id = add_tensor(std::move(shape));
  CHECK_EQ((*this)[id].bytes(), values.size_bytes());
  const std::size_t offset = constants.size();
  (*this)[id].address = {Region::constants, offset};
  constants.resize(offset + round_up(values.size_bytes(), kAlignment));
  std::memcpy(&constants[offset], values.data(), values.size_bytes());
  return id;
}

TensorId Graph::add_range(Address address, Index count, ElementType type) {
  tensors.push_back({.shape = {count}, .type = type, .address = address});
  return static_cast<TensorId>(tensors.size() - 1);
}

TensorId Graph::add_part(TensorId whole, Index first, Index count) {
  const Tensor& tensor = (*this)[whole];
  CHECK(!tensor.in_arena() && first >= 0 && first + count <= tensor.count());
  return add_range({tensor.address.region, tensor.address.offset + first * size_of(tensor.type)},
                   count, tensor.type);
}

TensorId Graph::add_exchanged(Index count) {
  const TensorId id = add_range({Region::exchange, exchange_bytes}, count);
  exchange_bytes += round_up((*this)[id].bytes(), kAlignment);
  return id;
}

Address Graph::reserve_derived(std::size_t bytes) {
  const Address address{Region::derived, derived_bytes};
  derived_bytes += round_up(bytes, kAlignment);
  return address;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(tensors.size());
  const auto use = [&](TensorId id) {
    if (id != TensorId::none) ++counts[slot(id)];
  };
  for (const Node& node : nodes) {
    for (const TensorId input : node.inputs) use(input);
  }
  for (const Output& output : outputs) use(output.tensor);
  for (const RunningSum& sum : running_sums) use(sum.value);
  for (const TensorId id : differentiated) use(id);
  use(objective);
  return counts;
}

std::vector<TensorId> Graph::view_roots() const {
  std::vector<TensorId> roots(tensors.size());
  for (std::size_t i = 0; i < roots.size(); ++i) roots[i] = static_cast<TensorId>(i);
  for (const Node& node : nodes) {
    if (node.op->traits().is_view) roots[slot(node.outputs[0])] = roots[slot(node.inputs[0])];
  }
  return roots;
}

std::vector<TensorId> Graph::owners() const {
  std::vector<TensorId> owners = view_roots();
  for (TensorId& owner : owners) {
    if (const auto& within = (*this)[owner].within) owner = within->whole;
  }
  return owners;
}

}  // namespace learner::compiler
