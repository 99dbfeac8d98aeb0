// Ops that move, repeat, sum or pick values.

#include <algorithm>

#include "onnx/translate.hpp"
#include "ops/concat.hpp"
#include "ops/largest.hpp"
#include "ops/repeat.hpp"
#include "ops/resample.hpp"
#include "ops/transpose.hpp"

namespace learner::onnx_writer {
namespace {

Index differing_axis(const Shape& whole, const Shape& part) {
  return std::ranges::mismatch(whole, part).in1 - whole.begin();
}

void view(Translator& to, const Node& node) {
  const Tensor& x = to.graph[node.inputs[0]];
  const Tensor& y = to.graph[node.outputs[0]];
  if (x.shape == y.shape && (x.layout == y.layout || ChannelSplit(x.shape).layouts_agree()))
    return to.define(node.outputs[0], to.value(node.inputs[0]));
  to.define_stored(node.outputs[0], to.stored(node.inputs[0], y.shape), y.shape);
}

void concat(Translator& to, const Node& node) {
  std::vector<Value> parts;
  parts.reserve(node.inputs.size());
  for (const TensorId input : node.inputs) parts.push_back(to.value(input));
  const Index axis =
      differing_axis(to.graph[node.outputs[0]].shape, to.graph[node.inputs[0]].shape);
  to.define(node.outputs[0], to.draft.node("Concat", parts, {{"axis", axis}}));
}

void split(Translator& to, const Node& node) {
  const Index axis =
      differing_axis(to.graph[node.inputs[0]].shape, to.graph[node.outputs[0]].shape);
  Shape sizes;
  for (const TensorId output : node.outputs) sizes.push_back(to.graph[output].shape[axis]);
  const std::vector<Value> parts =
      to.draft.node_with_outputs("Split", {to.value(node.inputs[0]), to.draft.integers(sizes)},
                                 {{"axis", axis}}, sizes.size());
  for (std::size_t i = 0; i < parts.size(); ++i) to.define(node.outputs[i], parts[i]);
}

Value times(Draft& draft, const Value& x, float factor) {
  return factor == 1 ? x : draft.node("Mul", {x, draft.scalar(factor)});
}

void repeat(Translator& to, const Node& node, const ops::Repeats& form) {
  const Value x =
      times(to.draft, to.stored(node.inputs[0], {form.outer, 1, form.inner}), form.factor);
  to.define_stored(node.outputs[0],
                   to.draft.node("Expand", {x, to.draft.integers({1, form.times, 1})}),
                   {form.outer, form.times, form.inner});
}

void sum_repeats(Translator& to, const Node& node, const ops::Repeats& form) {
  const Value x = to.stored(node.inputs[0], {form.outer, form.times, form.inner});
  const Value sums = to.draft.node("ReduceSum", {x, to.draft.integers({1})});
  to.define_stored(node.outputs[0], times(to.draft, sums, form.factor),
                   {form.outer, 1, form.inner});
}

// The sum of the first taps of all positions, then of their second ones, and so on.
void resample(Translator& to, const Node& node, const ops::Resample& op) {
  const auto& [outer, from, length, inner] = op.form;
  std::vector<Shape> sources;
  std::vector<std::vector<float>> weights;
  std::vector<std::size_t> taken(length);
  for (const ops::Resample::Tap& tap : op.taps) {
    const std::size_t round = taken[tap.to]++;
    if (round == sources.size()) {
      sources.emplace_back(length);
      weights.emplace_back(length);
    }
    sources[round][tap.to] = tap.from;
    weights[round][tap.to] = tap.weight;
  }
  const Value x = to.stored(node.inputs[0], {outer, from, inner});
  std::vector<Value> terms(sources.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i] = to.draft.node("Gather", {x, to.draft.integers(sources[i])}, {{"axis", Index{1}}});
    if (terms.size() > 1)
      terms[i] = to.draft.node("Mul", {terms[i], to.draft.floats({length, 1}, weights[i])});
  }
  to.define_stored(node.outputs[0], to.draft.node("Sum", terms), {outer, length, inner});
}

// Of equal values Caffe takes the last, and TopK the first, so it sees them reversed.
void largest(Translator& to, const Node& node, const ops::FindLargest::Form& form) {
  const auto one = [&](Index value) { return to.draft.integers({value}); };
  const Value x =
      to.draft.node("Slice", {to.stored(node.inputs[0], {form.outer, form.length, form.inner}),
                              one(-1), one(-form.length - 1), one(1), one(-1)});
  const std::vector<Value> found = to.draft.node_with_outputs(
      "TopK", {x, to.draft.integers({form.count})}, {{"axis", Index{1}}}, 2);
  const Shape shape{form.outer, form.count, form.inner};
  if (to.is_needed(node.outputs[1])) to.define_stored(node.outputs[1], found[0], shape);
  if (!to.is_needed(node.outputs[0])) return;
  const Value from_end =
      to.draft.node("Cast", {found[1]}, {{"to", Index{onnx::TensorProto::FLOAT}}});
  const Value last = to.draft.scalar(static_cast<float>(form.length - 1));
  to.define_stored(node.outputs[0], to.draft.node("Sub", {last, from_end}), shape);
}

}  // namespace

bool translate_movement(Translator& to, const Node& node) {
  if (node.as<ops::Transpose>() != nullptr) {
    to.define(node.outputs[0], to.value(node.inputs[0]));  // It changes only the layout.
  } else if (node.op->traits().is_view) {
    view(to, node);
  } else if (node.as<ops::Concat>() != nullptr) {
    concat(to, node);
  } else if (node.as<ops::Split>() != nullptr) {
    split(to, node);
  } else if (const auto* repeats = node.as<ops::Repeat>()) {
    repeat(to, node, repeats->form);
  } else if (const auto* sums = node.as<ops::SumRepeats>()) {
    sum_repeats(to, node, sums->form);
  } else if (const auto* stretch = node.as<ops::Resample>()) {
    resample(to, node, *stretch);
  } else if (const auto* find = node.as<ops::FindLargest>()) {
    largest(to, node, find->form);
  } else {
    return false;
  }
  return true;
}

}  // namespace learner::onnx_writer
