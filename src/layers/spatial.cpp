// Layers that work on the axes after the channels, however many there are.

#include <algorithm>
#include <numeric>

#include "layers/layer.hpp"
#include "layers/window.hpp"
#include "ops/affine.hpp"
#include "ops/concat.hpp"
#include "ops/heatmap.hpp"
#include "ops/loss_terms.hpp"
#include "ops/repeat.hpp"
#include "ops/resample.hpp"
#include "ops/softmax.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

Shape sides_of(const Layer& layer) {
  const Shape& shape = layer.shape(0);
  if (shape.size() < 3)
    fail("its bottom of shape {} has no axis after its channels", to_string(shape));
  return {shape.begin() + 2, shape.end()};
}

ops::Interpolation interpolation_of(const caffe::UpsampleParameter& param) {
  if (param.mode() == caffe::UpsampleParameter::BILINEAR)
    return param.align_corners() ? ops::Interpolation::linear_by_corners
                                 : ops::Interpolation::linear;
  if (param.align_corners())
    Layer::fail("upsample_param.align_corners", "align_corners needs mode: BILINEAR");
  return ops::Interpolation::nearest;
}

void upsample_layer(Layer& layer) {
  const caffe::UpsampleParameter& param = layer.param().upsample_param();
  Shape sides = sides_of(layer);
  if (param.size().empty()) {
    const Shape scales = WindowSetting{.field = "upsample_param.scale",
                                       .values = {param.scale().begin(), param.scale().end()},
                                       .fallback = 2}
                             .resolve(sides.size());
    for (std::size_t i = 0; i < sides.size(); ++i) sides[i] *= scales[i];
  } else {
    if (!param.scale().empty()) Layer::fail("upsample_param.size", "give scale or size, not both");
    sides =
        WindowSetting{"upsample_param.size", {param.size().begin(), param.size().end()}}.resolve(
            sides.size());
  }
  layer.add_top(ops::resample(layer.graph(), layer.bottom(0), sides, interpolation_of(param)));
}

// The mean position along one axis, for each row of `odds`. A matrix product could round to bf16.
TensorId mean_position(Graph& graph, TensorId odds, const Shape& sides, std::size_t axis) {
  const Index rows = graph[odds].shape[0];
  const Index before = element_count(sides, 0, axis);
  const Index length = sides[axis];
  const Index after = element_count(sides, axis + 1, sides.size());
  if (before > 1)
    odds = ops::sum_repeats(graph, odds, {rows, before, length * after}, {rows, length * after});
  if (after > 1) odds = ops::sum_repeats(graph, odds, {rows * length, after, 1}, {rows, length});
  std::vector<float> positions(length);
  std::iota(positions.begin(), positions.end(), 0.0F);
  const TensorId terms =
      ops::affine(graph, odds, {.scale = graph.add_constant({length}, positions)});
  return ops::sum_repeats(graph, terms, {rows, length, 1}, {rows, 1});
}

void soft_argmax_layer(Layer& layer) {
  constexpr Index kMaxSide = Index{1} << 24;  // Beyond it, floats skip positions.
  const float beta =
      Layer::positive("soft_argmax_param.beta", layer.param().soft_argmax_param().beta());
  Graph& graph = layer.graph();
  const Shape sides = sides_of(layer);
  if (std::ranges::max(sides) > kMaxSide) fail("it takes axes of up to {} values", kMaxSide);
  const ChannelSplit split(layer.shape(0));
  const TensorId scores = ops::in_fp32(
      graph, ops::reshape(graph, layer.bottom(0), {split.outer * split.channels, split.inner}));
  const TensorId odds = ops::softmax(graph, beta == 1 ? scores : ops::linear(graph, scores, beta));
  std::vector<TensorId> positions(sides.size());
  for (std::size_t axis = 0; axis < sides.size(); ++axis)
    positions[axis] = mean_position(graph, odds, sides, axis);
  layer.add_top(ops::reshape(graph, ops::concat(graph, positions, 1),
                             {split.outer, split.channels, std::ssize(sides)}));
}

void heatmap_layer(Layer& layer) {
  const caffe::HeatmapParameter& param = layer.param().heatmap_param();
  const Shape sides(param.size().begin(), param.size().end());
  const Shape& shape = layer.shape(0);
  if (shape.size() != 3 || shape[2] != std::ssize(sides)) {
    Layer::fail("heatmap_param.size",
                "its bottom of shape {} must be N x C x D, with a size for each of the D axes",
                to_string(shape));
  }
  layer.add_top(ops::gaussian_maps(layer.graph(), layer.bottom(0),
                                   {sides, Layer::positive("heatmap_param.stride", param.stride())},
                                   Layer::positive("heatmap_param.sigma", param.sigma())));
}

void heatmap_peak_layer(Layer& layer) {
  const ops::Peaks peaks = ops::find_peaks(
      layer.graph(), layer.bottom(0),
      {sides_of(layer),
       Layer::positive("heatmap_param.stride", layer.param().heatmap_param().stride())});
  layer.add_top(peaks.positions);
  if (layer.param().top_size() == 2) layer.add_top(peaks.values);
}

const RegisterLayer kHeatmap({.name = "Heatmap", .emit = heatmap_layer});
const RegisterLayer kHeatmapPeak({.name = "HeatmapPeak",
                                  .emit = heatmap_peak_layer,
                                  .tops = {1, 2}});
const RegisterLayer kUpsample({.name = "Upsample", .emit = upsample_layer});
const RegisterLayer kSoftArgmax({.name = "SoftArgmax", .emit = soft_argmax_layer});

}  // namespace
}  // namespace learner
