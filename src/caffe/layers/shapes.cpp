// Layers that only move values.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner::caffe {
namespace {

// `shape` with `middle` instead of its axes [first, last).
Shape with_middle(Shape shape, Index first, Index last, const Shape& middle) {
  shape.erase(shape.begin() + first, shape.begin() + last);
  shape.insert(shape.begin() + first, middle.begin(), middle.end());
  return shape;
}

// Whether a Reshape, whose `dims` replace the axes [first, last), hard-codes the batch size.
bool spells_out_batch(const Layer& layer, const Shape& dims, Index first, Index last) {
  const compiler::Tensor& x = layer.graph()[layer.bottom(0)];
  const std::optional<Index> from = x.sample_axis();
  const std::optional<Index> to = layer.graph()[layer.tops().front()].sample_axis();
  if (!from || x.samples.count == 1 || *from < first || *from >= last) return false;
  const auto dim = [&](Index axis) {
    return axis >= first && axis - first < std::ssize(dims) ? dims[axis - first] : 1;
  };
  return !to || (dim(*from) == 0 ? to != from : dim(*to) != -1);
}

// A 0 copies the bottom's size at that place, and a -1 takes what is left.
void reshape_layer(Layer& layer) {
  const caffe::ReshapeParameter& param = layer.param().reshape_param();
  const Shape& from = layer.shape(0);
  const Index axes = std::ssize(from);
  const Index first = param.axis() >= 0 ? param.axis() : axes + param.axis() + 1;
  const Index last = param.num_axes() == -1 ? axes : first + param.num_axes();
  if (first < 0 || last < first || last > axes) {
    Layer::fail("reshape_param", "axis {} and num_axes {} are outside its bottom of shape {}",
                param.axis(), param.num_axes(), to_string(from));
  }
  const Shape given(param.shape().dim().begin(), param.shape().dim().end());
  const std::string field = "reshape_param.shape";
  if (std::ranges::count(given, -1) > 1) Layer::fail(field, "only one dim may be -1");
  Shape shape = with_middle(from, first, last, given);
  const auto open = std::ranges::find(shape, -1);
  for (Index axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && axis >= axes)
      Layer::fail(field, "a dim of 0 copies axis {}, which the shape {} does not have", axis,
                  to_string(from));
    if (shape[axis] == 0) shape[axis] = from[axis];
  }
  if (open != shape.end()) *open = 1;
  Layer::about(field, [&] { check_shape(shape); });
  if (open != shape.end()) *open = element_count(from) / element_count(shape);
  if (element_count(shape) != element_count(from)) {
    Layer::fail(field, "the {} values of its bottom of shape {} do not match the dims {}",
                element_count(from), to_string(from), fmt::join(given, ", "));
  }
  layer.add_top(ops::reshape(layer.graph(), layer.bottom(0), shape));
  if (spells_out_batch(layer, given, first, last)) layer.treats_samples(NetGraph::SampleUse::fixed);
}

void flatten_layer(Layer& layer) {
  const caffe::FlattenParameter& param = layer.param().flatten_param();
  const std::size_t first = layer.axis("flatten_param.axis", param.axis());
  const std::size_t last = layer.axis("flatten_param.end_axis", param.end_axis()) + 1;
  if (last < first) Layer::fail("flatten_param.end_axis", "end_axis comes before axis");
  const Shape shape =
      with_middle(layer.shape(0), static_cast<Index>(first), static_cast<Index>(last),
                  {element_count(layer.shape(0), first, last)});
  layer.add_top(ops::reshape(layer.graph(), layer.bottom(0), shape));
}

// Silence is a Split with no tops.
void split_layer(Layer& layer) {
  for (int top = 0; top < layer.param().top_size(); ++top) layer.add_top(layer.bottom(0));
}

void hdf5_output_layer(Layer& layer) {
  if (layer.param().hdf5_output_param().file_name().empty())
    Layer::fail("hdf5_output_param", "it needs hdf5_output_param, with a file_name");
  layer.record("data", layer.bottom(0));
  layer.record("label", layer.bottom(1));
}

Shape slice_sizes(const caffe::SliceParameter& param, Index length, int tops) {
  if (param.slice_point().empty()) {
    if (length % tops != 0)
      fail("its {} tops do not divide the axis of length {} evenly", tops, length);
    Shape even(tops, length / tops);
    return even;
  }
  const std::string field = "slice_param.slice_point";
  if (param.slice_point_size() != tops - 1)
    Layer::fail(field, "its {} tops need {} slice_point values", tops, tops - 1);
  Shape sizes;
  for (int top = 0; top < tops; ++top) {
    sizes.push_back((top + 1 < tops ? param.slice_point(top) : length) -
                    (top > 0 ? param.slice_point(top - 1) : 0));
    if (sizes.back() < 1)
      Layer::fail(field, "slice_point values must increase, from 1 to at most {}", length - 1);
  }
  return sizes;
}

void slice_layer(Layer& layer) {
  const caffe::SliceParameter& param = layer.param().slice_param();
  if (param.has_axis() && param.has_slice_dim())
    Layer::fail("slice_param.slice_dim", "give axis or slice_dim, not both");
  const std::size_t axis = layer.axis(
      "slice_param", param.has_slice_dim() ? Index{param.slice_dim()} : Index{param.axis()});
  if (axis == 0) layer.treats_samples(NetGraph::SampleUse::cut);
  const Shape sizes = slice_sizes(param, layer.shape(0)[axis], layer.param().top_size());
  for (const TensorId part : ops::split(layer.graph(), layer.bottom(0), axis, sizes))
    layer.add_top(part);
}

void crop_layer(Layer& layer) {
  const caffe::CropParameter& param = layer.param().crop_param();
  const Shape& from = layer.shape(0);
  const Shape& to = layer.shape(1);
  if (from.size() != to.size())
    fail("its bottoms of shapes {} and {} must have the same number of axes", to_string(from),
         to_string(to));
  const std::size_t first = layer.axis("crop_param.axis", param.axis());
  const int offsets = param.offset_size();
  if (offsets > 1 && first + offsets != from.size()) {
    Layer::fail("crop_param.offset", "it has {} offsets for {} axes", offsets, from.size() - first);
  }
  TensorId y = layer.bottom(0);
  for (std::size_t axis = first; axis < from.size(); ++axis) {
    const Index offset =
        offsets == 0 ? 0 : param.offset(offsets == 1 ? 0 : static_cast<int>(axis - first));
    if (offset + to[axis] > from[axis]) {
      Layer::fail("crop_param.offset", "{} values from offset {} do not fit axis {} of {}",
                  to[axis], offset, axis, to_string(from));
    }
    y = ops::slice(layer.graph(), y, axis, offset, offset + to[axis]);
  }
  layer.add_top(y);
}

void tile_layer(Layer& layer) {
  const caffe::TileParameter& param = layer.param().tile_param();
  if (param.tiles() < 1) Layer::fail("tile_param.tiles", "it needs tiles above 0");
  Shape shape = layer.shape(0);
  const std::size_t axis = layer.axis("tile_param.axis", param.axis());
  const ops::Repeats repeats{element_count(shape, 0, axis), param.tiles(),
                             element_count(shape, axis, shape.size())};
  if (axis == 0) layer.treats_samples(NetGraph::SampleUse::reordered);
  shape[axis] *= param.tiles();
  const TensorId x = ops::to_layout(layer.graph(), layer.bottom(0), Layout::plain);
  layer.add_top(ops::repeat(layer.graph(), x, repeats, shape));
}

// The axes that the order leaves out follow it.
void permute_layer(Layer& layer) {
  const auto& given = layer.param().permute_param().order();
  const Index axes = std::ssize(layer.shape(0));
  Shape order;
  for (const Index axis : given) {
    if (axis >= axes) {
      Layer::fail("permute_param.order", "its bottom of shape {} has no axis {}",
                  to_string(layer.shape(0)), axis);
    }
    if (std::ranges::count(order, axis) > 0)
      Layer::fail("permute_param.order", "its order has axis {} twice", axis);
    order.push_back(axis);
  }
  for (Index axis = 0; axis < axes; ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  if (!order.empty() && order.front() != 0) layer.treats_samples(NetGraph::SampleUse::reordered);
  layer.add_top(ops::permute(layer.graph(), layer.bottom(0), order));
}

// Sees each sample as `parts`, puts those axes in `order`, and gives the result `shape`.
void add_rearranged(Layer& layer, Shape parts, const Shape& order, const Shape& shape) {
  Graph& graph = layer.graph();
  parts.insert(parts.begin(), shape[0]);
  layer.add_top(ops::reshape(
      graph, ops::permute(graph, ops::reshape(graph, layer.bottom(0), parts), order), shape));
}

// It works on channels-last rows, as the convolutions around it do.
void shuffle_channel_layer(Layer& layer) {
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const Index channels = shape[layer.axis("bottom", 1)];
  const Index groups = layer.param().shuffle_channel_param().group();
  if (groups == 0 || channels % groups != 0)
    Layer::fail("shuffle_channel_param.group", "group {} must divide the {} channels", groups,
                channels);
  const TensorId rows =
      ops::view(graph, ops::to_layout(graph, layer.bottom(0), Layout::channels_last),
                {element_count(shape) / channels, groups, channels / groups});
  const TensorId dealt = ops::to_layout(graph, ops::permute(graph, rows, {0, 2, 1}), Layout::plain);
  layer.add_top(ops::view(graph, dealt, shape, Layout::channels_last));
}

// Darknet reads the bottom's memory as if it had fewer channels and larger planes.
void reorg_layer(Layer& layer) {
  const caffe::ReorgParameter& param = layer.param().reorg_param();
  const Shape& shape = layer.shape(0);
  const auto s = within<Index>("reorg_param.stride", param.stride(), 1, 1 << 15);
  if (shape.size() != 4 || shape[1] % (s * s) != 0 ||
      (!param.reverse() && (shape[2] % s != 0 || shape[3] % s != 0))) {
    Layer::fail("reorg_param.stride",
                "stride {} must divide the height and width of its NxCxHxW bottom, and its square "
                "must divide the channels, but the bottom has shape {}",
                s, to_string(shape));
  }
  const auto [n, c, h, w] = std::array{shape[0], shape[1], shape[2], shape[3]};
  if (param.reverse())
    return add_rearranged(layer, {s, s, c / (s * s), h, w}, {0, 3, 4, 1, 5, 2},
                          {n, c / (s * s), h * s, w * s});
  add_rearranged(layer, {c / (s * s), h, s, w, s}, {0, 3, 5, 1, 2, 4},
                 {n, c * s * s, h / s, w / s});
}

const RegisterLayer kReshape({.name = "Reshape", .emit = reshape_layer});
const RegisterLayer kFlatten({.name = "Flatten", .emit = flatten_layer});
const RegisterLayer kSplit({.name = "Split", .emit = split_layer, .tops = kSome});
const RegisterLayer kSilence(
    {.name = "Silence", .emit = split_layer, .bottoms = kSome, .tops = {0, 0}, .role = Role::sink});
const RegisterLayer kHdf5Output(
    {.name = "HDF5Output", .emit = hdf5_output_layer, .bottoms = {2, 2}, .tops = {0, 0}});
const RegisterLayer kSlice(
    {.name = "Slice", .emit = slice_layer, .tops = kSome, .result = LayerType::Result::one_part});
const RegisterLayer kCrop({.name = "Crop", .emit = crop_layer, .bottoms = {2, 2}});
const RegisterLayer kPermute({.name = "Permute", .emit = permute_layer});
const RegisterLayer kShuffleChannel({.name = "ShuffleChannel", .emit = shuffle_channel_layer});
const RegisterLayer kReorg({.name = "Reorg", .emit = reorg_layer});
const RegisterLayer kTile({.name = "Tile", .emit = tile_layer});

}  // namespace
}  // namespace learner::caffe
