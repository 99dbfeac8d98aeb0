// The layers of the forks for mobile nets, segmentation, faces and YOLO, and their cases.

#include <algorithm>
#include <cmath>

#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
namespace {

// The layer of another type with these settings, on these bottoms.
Arrays as_layer(const ReferenceCall& call, const char* type, const caffe::LayerParameter& param,
                const Arrays& bottoms) {
  return reference_layers().at(type)(
      {{param, call.spec.origin}, bottoms, call.blobs, call.seed, call.source});
}

Arrays grouped(const ReferenceCall& call) {
  return as_layer(call, "Convolution", call.param(), call.bottoms);
}

Arrays depthwise(const ReferenceCall& call) {
  caffe::LayerParameter param = call.param();
  param.mutable_convolution_param()->set_group(call.bottoms[0].shape[1]);
  param.mutable_convolution_param()->set_num_output(call.bottoms[0].shape[1]);
  return as_layer(call, "Convolution", param, call.bottoms);
}

Arrays shuffle_channel(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const Index groups = call.param().shuffle_channel_param().group();
  return {tabulate(x.shape, [&](const Shape& at) {
    return x[with_axis(at, 1, at[1] % groups * (x.shape[1] / groups) + at[1] / groups)];
  })};
}

Arrays reorg(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const Index s = call.param().reorg_param().stride();
  const bool reverses = call.param().reorg_param().reverse();
  const Index planes = x.shape[1] / (s * s);
  Array y(reverses ? Shape{x.shape[0], planes, x.shape[2] * s, x.shape[3] * s}
                   : Shape{x.shape[0], x.shape[1] * s * s, x.shape[2] / s, x.shape[3] / s});
  for_positions(x.shape, [&](const Shape& at) {
    const Index part = at[1] / planes;
    const Index row = (at[0] * planes + at[1] % planes) * x.shape[2] * s + at[2] * s + part / s;
    const Index spread = row * x.shape[3] * s + at[3] * s + part % s;
    y.values[reverses ? spread : x.offset(at)] = x.values[reverses ? x.offset(at) : spread];
  });
  return {y};
}

Arrays interp(const ReferenceCall& call) {
  const caffe::InterpParameter& p = call.param().interp_param();
  Shape shape = call.bottoms[0].shape;
  caffe::LayerParameter param;
  for (const std::size_t axis : {2, 3}) {
    shape[axis] += p.pad_beg() + p.pad_end();
    const Index given = axis == 2 ? p.height() : p.width();
    param.mutable_upsample_param()->add_size(
        given > 0 ? given : (shape[axis] - 1) / p.shrink_factor() * p.zoom_factor() + 1);
  }
  param.mutable_upsample_param()->set_mode(caffe::UpsampleParameter::BILINEAR);
  param.mutable_upsample_param()->set_align_corners(true);
  return as_layer(
      call, "Upsample", param, {tabulate(shape, [&](const Shape& at) {
        return call.bottoms[0][{at[0], at[1], at[2] - p.pad_beg(), at[3] - p.pad_beg()}];
      })});
}

Arrays bn(const ReferenceCall& call) {
  const caffe::BNParameter& p = call.param().bn_param();
  const Array& x = call.bottoms[0];
  const bool has_averages = call.blobs.size() == 4;
  std::vector<double> mean(x.shape[1]);
  std::vector<double> variance(x.shape[1]);
  const double count = static_cast<double>(x.values.size()) / static_cast<double>(mean.size());
  for_positions(x.shape, [&](const Shape& at) { mean[at[1]] += x[at] / count; });
  for_positions(x.shape, [&](const Shape& at) {
    variance[at[1]] += std::pow(x[at] - mean[at[1]], 2) / count;
  });
  if (p.frozen()) {
    mean = call.blobs[2].values;
    variance = call.blobs[3].values;
  }
  for (std::size_t c = 0; has_averages && c < mean.size(); ++c) {
    call.blobs[2].values[c] = std::lerp(mean[c], call.blobs[2].values[c], p.momentum());
    call.blobs[3].values[c] = std::lerp(variance[c], call.blobs[3].values[c], p.momentum());
  }
  return {tabulate(x.shape, [&](const Shape& at) {
    const double normal =
        p.bn_mode() == caffe::BNParameter::INFERENCE
            ? x[at]
            : (x[at] - mean[at[1]]) / std::sqrt(variance[at[1]] + (has_averages ? p.eps() : 1e-9));
    return normal * call.blobs[0].values[at[1]] + call.blobs[1].values[at[1]];
  })};
}

Arrays center_loss(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  double sum = 0;
  for_positions(x.shape, [&](const Shape& at) {
    sum += std::pow(x[at] - call.blobs[0][{std::lround(call.bottoms[1].values[at[0]]), at[1]}], 2);
  });
  return {scalar(sum / 2 / static_cast<double>(x.shape[0]))};
}

Arrays roi_pooling(const ReferenceCall& call) {
  const caffe::ROIPoolingParameter& p = call.param().roi_pooling_param();
  const Array& x = call.bottoms[0];
  const Array& rois = call.bottoms[1];
  // `corner` is the column of the region's first pixel along that axis.
  const auto is_in_bin = [&](Index roi, Index corner, Index bin, Index bins, Index pixel) {
    const Index first = std::lround(rois[{roi, corner}] * p.spatial_scale());
    const Index last = std::lround(rois[{roi, corner + 2}] * p.spatial_scale());
    const Index length = std::max<Index>(last - first + 1, 1);
    return pixel >= first + bin * length / bins &&
           pixel < first + divide_up((bin + 1) * length, bins);
  };
  return {tabulate({rois.shape[0], x.shape[1], p.pooled_h(), p.pooled_w()}, [&](const Shape& at) {
    std::optional<double> best;
    for_positions({x.shape[2], x.shape[3]}, [&](const Shape& pixel) {
      if (!is_in_bin(at[0], 2, at[2], p.pooled_h(), pixel[0]) ||
          !is_in_bin(at[0], 1, at[3], p.pooled_w(), pixel[1]))
        return;
      const double value = x[{std::lround(rois[{at[0], 0}]), at[1], pixel[0], pixel[1]}];
      best = std::max(best.value_or(value), value);
    });
    return best.value_or(0);
  })};
}

Arrays smooth_l1_loss(const ReferenceCall& call) {
  const double square = std::pow(call.param().smooth_l1_loss_param().sigma(), 2);
  const Arrays& bottoms = call.bottoms;
  double sum = 0;
  for_positions(bottoms[0].shape, [&](const Shape& at) {
    const double error =
        std::abs((bottoms[0][at] - bottoms[1][at]) * (bottoms.size() > 2 ? bottoms[2][at] : 1));
    sum += (error < 1 / square ? square * error * error / 2 : error - 0.5 / square) *
           (bottoms.size() > 3 ? bottoms[3][at] : 1);
  });
  return {scalar(sum / static_cast<double>(bottoms[0].shape[0]))};
}

}  // namespace

ReferenceLayers fork_references() {
  return {{"BN", bn},
          {"CenterLoss", center_loss},
          {"ConvolutionDepthwise", depthwise},
          {"DepthwiseConvolution", grouped},
          {"Interp", interp},
          {"Reorg", reorg},
          {"ROIPooling", roi_pooling},
          {"ShuffleChannel", shuffle_channel},
          {"SmoothL1Loss", smooth_l1_loss}};
}

std::vector<Case> fork_cases() {
  const std::string drawn = "{ type: 'uniform' min: 0.5 max: 1.5 }";
  const auto normalised = [&](const char* scale, const char* shift, const char* more) {
    return single("BN", kImage, "bn_param",
                  fmt::format("{0}_filler {2} {1}_filler {2} {3}", scale, shift, drawn, more));
  };
  const std::string filters = "kernel_size: 3 pad: 1 weight_filler " + drawn;
  return {
      single("DepthwiseConvolution", {2, 8, 5, 4}, "convolution_param",
             filters + " num_output: 8 group: 8"),
      single("ConvolutionDepthwise", {2, 8, 5, 4}, "convolution_param", filters + " num_output: 3"),
      single("ShuffleChannel", {2, 12, 3, 2}, "shuffle_channel_param", "group: 3"),
      single("Reorg", {2, 8, 4, 6}, "reorg_param", "stride: 2"),
      single("Reorg", {2, 18, 2, 3}, "reorg_param", "stride: 3 reverse: true"),
      single("Interp", kImage, "interp_param", "height: 3 width: 9"),
      single("Interp", {2, 3, 8, 10}, "interp_param",
             "zoom_factor: 3 shrink_factor: 2 pad_beg: -1 pad_end: -2"),
      normalised("slope", "bias", "momentum: 0.7 eps: 0.1"),
      normalised("slope", "bias", "frozen: true"),
      normalised("scale", "shift", ""),
      normalised("scale", "shift", "bn_mode: INFERENCE"),
      // Some regions are upside down, and some reach beyond the maps.
      with_labels("ROIPooling", {5, 29, 4, 5}, {12, 5}, "y",
                  "roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 1.25 }"),
      {"SmoothL1Loss", {kImage, kImage}, {layer("SmoothL1Loss", "a b", "y")}},
      {"SmoothL1Loss with both weights",
       {{3, 7}, {3, 7}},
       {layer("Power", "labels", "inside", "power_param { scale: 0.2 }"),
        layer("SmoothL1Loss", "a b inside labels", "y", "smooth_l1_loss_param { sigma: 3 }")},
       {3, 7}},
      // The centres do not move by the loss's gradient.
      with_labels(
          "CenterLoss", {6, 5}, {6}, "y",
          "param { lr_mult: 0 } center_loss_param { num_output: 5 center_filler " + drawn + " }"),
      with_labels("SoftmaxWithLoss", {3, 5, 2}, {3, 2}, "y",
                  "loss_param { ignore_label: 1 weight_by_label_freqs: true class_weighting: [0.5, "
                  "2, 3, 1, 4] }"),
      {"Upsample with a mask",
       {kImage},
       {layer("Pooling", "a", "h mask", "pooling_param { kernel_size: 2 stride: 2 }"),
        layer("Upsample", "h mask", "y", "upsample_param { upsample_h: 5 upsample_w: 4 }")}},
  };
}

}  // namespace learner::train::selftest
