// The layers that move, pick or sum values, and their cases.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
namespace {

// Of all the axes.
Arrays reshape(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const auto& dims = call.param().reshape_param().shape().dim();
  Shape shape(dims.begin(), dims.end());
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] == 0 ? x.shape[i] : shape[i];
  std::ranges::replace(shape, -1, -element_count(x.shape) / element_count(shape));
  return {reshaped(x, shape)};
}

Arrays flatten(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  return {reshaped(x, {x.shape[0], element_count(x.shape) / x.shape[0]})};
}

Arrays copies(const ReferenceCall& call) {
  Arrays tops(call.param().top_size(), call.bottoms[0]);
  return tops;
}

Arrays slice(const ReferenceCall& call) {
  const caffe::SliceParameter& p = call.param().slice_param();
  const Array& x = call.bottoms[0];
  Arrays tops;
  for (int i = 0; i <= p.slice_point_size(); ++i) {
    const Index first = i == 0 ? 0 : p.slice_point(i - 1);
    const Index end = i == p.slice_point_size() ? x.shape[p.axis()] : p.slice_point(i);
    tops.push_back(tabulate(with_axis(x.shape, p.axis(), end - first), [&](const Shape& at) {
      return x[with_axis(at, p.axis(), at[p.axis()] + first)];
    }));
  }
  return tops;
}

// With an offset for each axis.
Arrays crop(const ReferenceCall& call) {
  const caffe::CropParameter& p = call.param().crop_param();
  Shape shape = call.bottoms[1].shape;
  std::copy_n(call.bottoms[0].shape.begin(), p.axis(), shape.begin());
  return {tabulate(shape, [&](Shape at) {
    for (int i = 0; i < p.offset_size(); ++i) at[p.axis() + i] += p.offset(i);
    return call.bottoms[0][at];
  })};
}

Arrays tile(const ReferenceCall& call) {
  const caffe::TileParameter& p = call.param().tile_param();
  const Array& x = call.bottoms[0];
  const Index length = x.shape[p.axis()];
  return {tabulate(with_axis(x.shape, p.axis(), length * p.tiles()), [&](const Shape& at) {
    return x[with_axis(at, p.axis(), at[p.axis()] % length)];
  })};
}

// With all the axes in its order.
Arrays permute(const ReferenceCall& call) {
  const auto permuted = [&](const Shape& values) {
    Shape moved;
    for (const Index axis : call.param().permute_param().order()) moved.push_back(values[axis]);
    return moved;
  };
  const Array& x = call.bottoms[0];
  Array y(permuted(x.shape));
  for_positions(x.shape, [&](const Shape& at) { y[permuted(at)] = x[at]; });
  return {y};
}

Arrays embed(const ReferenceCall& call) {
  Shape shape = call.bottoms[0].shape;
  shape.push_back(call.blobs[0].shape[1]);
  return {tabulate(shape, [&](const Shape& at) {
    return call.blobs[0][{std::lround(call.bottoms[0][at]), at.back()}] +
           call.blobs[1].values[at.back()];
  })};
}

Arrays batch_reindex(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const Array& indices = call.bottoms[1];
  return {tabulate(with_axis(x.shape, 0, indices.shape[0]),
                   [&](const Shape& at) { return x[with_axis(at, 0, std::lround(indices[at]))]; })};
}

Arrays reduction(const ReferenceCall& call) {
  using Param = caffe::ReductionParameter;
  const Param& p = call.param().reduction_param();
  const Array& x = call.bottoms[0];
  const Index axes = p.has_num_axes() ? p.num_axes() : std::ssize(x.shape) - p.axis();
  const auto reduced = [&](Shape values, Index value) {
    const auto first = values.begin() + p.axis();
    values.insert(values.erase(first, first + axes), p.keep_axes() ? axes : 0, value);
    return values;
  };
  Array y(reduced(x.shape, 1));
  const auto count = static_cast<double>(element_count(x.shape, p.axis(), p.axis() + axes));
  for_positions(x.shape, [&](const Shape& at) {
    const std::map<int, double> terms{{Param::SUM, x[at]},
                                      {Param::ASUM, std::abs(x[at])},
                                      {Param::SUMSQ, x[at] * x[at]},
                                      {Param::MEAN, x[at] / count}};
    y[reduced(at, 0)] += p.coeff() * terms.at(p.operation());
  });
  return {y};
}

Arrays mvn(const ReferenceCall& call) {
  const caffe::MVNParameter& p = call.param().mvn_param();
  Array y = call.bottoms[0];
  const Index count = element_count(y.shape, p.across_channels() ? 1 : 2, y.shape.size());
  for (auto first = y.values.begin(); first != y.values.end(); first += count) {
    const std::span<double> group(first, first + count);
    const double mean = std::accumulate(first, first + count, 0.0) / static_cast<double>(count);
    for (double& value : group) value -= mean;
    const double variance =
        std::inner_product(first, first + count, first, 0.0) / static_cast<double>(count);
    for (double& value : group) value /= p.normalize_variance() ? std::sqrt(variance) + p.eps() : 1;
  }
  return {y};
}

Arrays normalize(const ReferenceCall& call) {
  const caffe::NormalizeParameter& p = call.param().norm_param();
  const Array& x = call.bottoms[0];
  const auto group = [&](const Shape& at) {
    return p.across_spatial() ? Shape{at[0]} : with_axis(at, 1, 0);
  };
  std::map<Shape, double> squares;
  for_positions(x.shape, [&](const Shape& at) { squares[group(at)] += x[at] * x[at]; });
  return {tabulate(x.shape, [&](const Shape& at) {
    return x[at] / std::sqrt(squares[group(at)] + p.eps()) *
           call.blobs[0].values[p.channel_shared() ? 0 : at[1]];
  })};
}

Arrays argmax(const ReferenceCall& call) {
  const caffe::ArgMaxParameter& p = call.param().argmax_param();
  const Array x = p.has_axis() ? call.bottoms[0] : flatten(call)[0];
  const std::size_t axis = p.has_axis() ? p.axis() : 1;
  const auto ranked = [&](const Shape& at, bool wants_value) {
    std::vector<std::pair<double, double>> line;
    line.reserve(x.shape[axis]);
    for (Index i = 0; i < x.shape[axis]; ++i) line.emplace_back(x[with_axis(at, axis, i)], i);
    std::sort(line.rbegin(), line.rend());
    return wants_value ? line[at[axis]].first : line[at[axis]].second;
  };
  if (p.has_axis())
    return {tabulate(with_axis(x.shape, axis, p.top_k()),
                     [&](const Shape& at) { return ranked(at, p.out_max_val()); })};
  return {tabulate({x.shape[0], p.out_max_val() ? 2 : 1, p.top_k()}, [&](const Shape& at) {
    return ranked({at[0], at[2]}, at[1] == 1);
  })};
}

}  // namespace

ReferenceLayers shape_references() {
  return {{"ArgMax", argmax},
          {"BatchReindex", batch_reindex},
          {"Crop", crop},
          {"Embed", embed},
          {"Flatten", flatten},
          {"MVN", mvn},
          {"Normalize", normalize},
          {"Permute", permute},
          {"Reduction", reduction},
          {"Reshape", reshape},
          {"HDF5Output", copies},
          {"Silence", copies},
          {"Slice", slice},
          {"Split", copies},
          {"Tile", tile}};
}

std::vector<Case> shape_cases() {
  const Shape small{2, 5, 3, 4};
  const auto of_image = [](Case tested) {
    tested.layers.insert(tested.layers.begin(), to_channels_last("a"));
    return tested;
  };
  Case values_unlearned = single("ArgMax", {3, 4, 5}, "argmax_param", "top_k: 2 out_max_val: true");
  values_unlearned.learns = false;
  return {
      of_image(single("Reshape", small, "reshape_param", "shape { dim: [0, -1, 6] }")),
      of_image(single("Flatten", small, "", "")),
      {"HDF5Output beside another reader",
       {kImage},
       {layer("ReLU", "a", "y"),
        layer("HDF5Output", "y a", "", "hdf5_output_param { file_name: 'unwritten.h5' }")}},
      {"Split and Silence",
       {small},
       {layer("Split", "a", "s t u"), layer("Silence", "u", ""), layer("Eltwise", "s t", "y")}},
      {"Slice",
       {kImage},
       {to_channels_last("a"),
        layer("Slice", "a", "s y t", "slice_param { slice_point: [2, 23] }")}},
      {"Slice in Caffe's order",
       {small},
       {layer("Slice", "a", "y s", "slice_param { axis: 2 slice_point: 2 }")}},
      {"Crop",
       {small, {1, 3, 2, 3}},
       {to_channels_last("a"),
        layer("Crop", "a b", "y", "crop_param { axis: 1 offset: [1, 0, 1] }")}},
      of_image(single("Tile", small, "tile_param", "axis: 2 tiles: 3")),
      of_image(single("Permute", small, "permute_param", "order: [0, 2, 3, 1]")),
      of_image(single("Permute", {3, 3, 3, 3}, "permute_param", "order: [3, 2, 1, 0]")),
      single("Permute", small, "permute_param", "order: [0, 3, 1, 2]"),
      single("Permute", {2, 3, 1, 4, 5}, "permute_param", "order: [1, 4, 0, 3, 2]"),
      single("Normalize", small, "norm_param", "eps: 0.5"),
      single("Normalize", kImage, "norm_param", "across_spatial: false channel_shared: false"),
      {"Embed",
       {},
       {layer("Embed", "labels", "y", "embed_param { input_dim: 6 num_output: 29 }")},
       {4, 3}},
      {"Embed of three sorted runs",
       {},
       {layer("Embed", "labels", "y", "embed_param { input_dim: 6 num_output: 2 }")},
       {41, 101}},
      of_image(with_labels("BatchReindex", {5, 4, 2, 2}, {7}, "y", "")),
      single("Reduction", small, "reduction_param", "coeff: 0.1"),
      of_image(single("Reduction", small, "reduction_param", "operation: ASUM axis: 1")),
      of_image(single("Reduction", small, "reduction_param", "operation: SUMSQ axis: 2")),
      single("Reduction", {3, 16}, "reduction_param", "operation: MEAN axis: 1 coeff: 2"),
      of_image(
          single("Reduction", small, "reduction_param", "axis: 1 num_axes: 1 keep_axes: true")),
      single("Reduction", small, "reduction_param", "operation: MEAN axis: 1 num_axes: 2"),
      of_image(single("MVN", small, "mvn_param", "")),
      single("MVN", small, "mvn_param", "across_channels: true normalize_variance: false"),
      of_image(single("ArgMax", small, "argmax_param", "axis: 1 top_k: 3")),
      values_unlearned,
  };
}

}  // namespace learner::train::selftest
