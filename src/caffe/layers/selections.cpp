// Layers whose tops pick the positions of a bottom along some axes.

#include <numeric>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/broadcasting.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/resample.hpp"

namespace learner::caffe {
namespace {

void gather_layer(Layer& layer) {
  const caffe::GatherParameter& param = layer.param().gather_param();
  Graph& graph = layer.graph();
  const std::size_t axis = layer.axis("gather_param.axis", param.axis());
  const Index size = layer.shape(0)[axis];
  const Index end = param.has_end() ? param.end() : size;
  if (axis == 0) layer.treats_samples(NetGraph::SampleUse::reordered);
  if (!param.index().empty()) {
    if (param.has_begin() || param.has_end() || param.has_step())
      Layer::fail("gather_param.index", "give index or a range, not both");
    if (const Index most = std::ranges::max(param.index()); most >= size)
      Layer::fail("gather_param.index", "index {} is outside an axis of size {}", most, size);
    return layer.add_top(
        ops::pick(graph, layer.bottom(0), axis, {param.index().begin(), param.index().end()}));
  }
  if (param.begin() >= end || end > size || param.step() == 0) {
    Layer::fail("gather_param",
                "the range from {} to {} in steps of {} does not fit an axis of size {}",
                param.begin(), end, param.step(), size);
  }
  if (param.step() == 1)
    return layer.add_top(ops::slice(graph, layer.bottom(0), axis, param.begin(), end));
  ops::check_resampled_side(size);
  Shape positions;
  for (Index i = param.begin(); i < end; i += param.step()) positions.push_back(i);
  layer.add_top(ops::pick(graph, layer.bottom(0), axis, positions));
}

// Where a position beyond the ends of an axis takes its value from.
Index padding_source(caffe::PadParameter::Mode mode, Index position, Index size) {
  if (position >= 0 && position < size) return position;
  if (mode == caffe::PadParameter::ZEROS) return ops::kNoPosition;
  if (mode == caffe::PadParameter::EDGE) return position < 0 ? 0 : size - 1;
  const Index mirrored = position < 0 ? -position : 2 * (size - 1) - position;
  if (mirrored < 0 || mirrored >= size)
    Layer::fail("pad_param.mode", "REFLECT can add at most {} to an axis of size {}", size - 1,
                size);
  return mirrored;
}

void pad_layer(Layer& layer) {
  const caffe::PadParameter& param = layer.param().pad_param();
  const int count = param.before_size();
  if (count != param.after_size() || count > std::ssize(layer.shape(0))) {
    Layer::fail("pad_param", "it needs equally many before and after values, and at most {}",
                layer.shape(0).size());
  }
  TensorId y = layer.bottom(0);
  for (int i = 0; i < count; ++i) {
    if (param.before(i) == 0 && param.after(i) == 0) continue;
    const std::size_t axis = layer.axis("pad_param", i - count);
    const Index size = layer.shape(0)[axis];
    const Index padded = size + param.before(i) + param.after(i);
    ops::check_resampled_side(padded);
    Shape positions(padded);
    std::iota(positions.begin(), positions.end(), -Index{param.before(i)});
    for (Index& position : positions) position = padding_source(param.mode(), position, size);
    y = ops::pick(layer.graph(), y, axis, positions);
  }
  layer.add_top(y);
}

void expand_layer(Layer& layer) {
  Graph& graph = layer.graph();
  const auto& dims = layer.param().expand_param().shape().dim();
  const compiler::Tensor& model = graph[layer.bottoms().back()];
  Shape shape(dims.begin(), dims.end());
  std::optional<std::size_t> batch_axis;
  for (std::size_t axis = 0; axis < std::min(shape.size(), model.shape.size()); ++axis) {
    if (shape[axis] != 0) continue;
    shape[axis] = model.shape[axis];
    if (axis == model.sample_axis()) batch_axis = axis;
  }
  Layer::about("expand_param.shape", [&] { check_shape(shape); });
  if (ops::common_shape(layer.shape(0), shape) != shape) {
    Layer::fail("expand_param.shape", "its bottom of shape {} cannot be repeated to {}",
                to_string(layer.shape(0)), to_string(shape));
  }
  if (!batch_axis || layer.has_samples(0))
    return layer.add_top(ops::expand(graph, layer.bottom(0), shape));

  // The copies for the batch come last, and each then counts as a sample's own.
  Shape of_sample = shape;
  const Index copies = std::exchange(of_sample[*batch_axis], 1);
  if (ops::common_shape(layer.shape(0), of_sample) != of_sample)
    Layer::fail("expand_param.shape", "its first bottom must have size 1 on the axis of the batch");
  const ops::Repeats repeats{element_count(shape, 0, *batch_axis), copies,
                             element_count(shape, *batch_axis + 1, shape.size())};
  const TensorId y =
      ops::repeat(graph, ops::expand(graph, layer.bottom(0), of_sample), repeats, shape);
  compiler::Samples samples = model.samples_in_caffe_order();
  samples.outer = samples.outer / element_count(model.shape, 0, *batch_axis) * repeats.outer;
  graph[y].samples = samples;
  layer.add_top(y);
}

const RegisterLayer kGather({.name = "Gather", .emit = gather_layer});
const RegisterLayer kPad({.name = "Pad", .emit = pad_layer});
const RegisterLayer kExpand({.name = "Expand", .emit = expand_layer, .bottoms = {1, 2}});

}  // namespace
}  // namespace learner::caffe
