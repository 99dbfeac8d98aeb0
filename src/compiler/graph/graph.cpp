#include "compiler/graph/graph.hpp"

#include <glog/logging.h>

#include <cstring>

#include "compiler/graph/op.hpp"

namespace learner {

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

}  // namespace learner
