#include <algorithm>
#include <cfloat>
#include <cmath>

#include "selftest/reference.hpp"

namespace learner::selftest {
namespace {

// A convolution's setting along one spatial axis. `height` and `width` are 0 unless they are given.
Index setting(const google::protobuf::RepeatedField<std::uint32_t>& values, Index height,
              Index width, std::size_t axis, Index fallback) {
  if (height + width > 0) return axis == 0 ? height : width;
  if (values.empty()) return fallback;
  return values[values.size() == 1 ? 0 : static_cast<int>(axis)];
}

Array convolve(const caffe::ConvolutionParameter& p, const Array& x, const Arrays& blobs) {
  const Array& w = blobs[0];
  const std::size_t channel_axis = p.axis();
  const auto source = [&](std::size_t axis, Index out, Index tap) {
    return out * setting(p.stride(), p.stride_h(), p.stride_w(), axis, 1) -
           setting(p.pad(), p.pad_h(), p.pad_w(), axis, 0) +
           tap * setting(p.dilation(), 0, 0, axis, 1);
  };
  Shape shape = with_axis(x.shape, channel_axis, p.num_output());
  for (std::size_t axis = 0; axis + 2 < w.shape.size(); ++axis) {
    const Index padded_end = x.shape[channel_axis + 1 + axis] - source(axis, 0, 0);
    Index& size = shape[channel_axis + 1 + axis] = 0;
    while (source(axis, size, w.shape[axis + 2] - 1) < padded_end) ++size;
  }
  const Shape one_filter = with_axis(w.shape, 0, 1);
  return tabulate(shape, [&](const Shape& out) {
    const Index filter = out[channel_axis];
    double sum = p.bias_term() ? blobs[1].values[filter] : 0;
    Shape in = out;
    const double* weight = &w.values[filter * element_count(one_filter)];
    for_positions(one_filter, [&](const Shape& tap) {
      in[channel_axis] = filter / (p.num_output() / p.group()) * w.shape[1] + tap[1];
      for (std::size_t axis = 0; axis + 2 < tap.size(); ++axis) {
        in[channel_axis + 1 + axis] = source(axis, out[channel_axis + 1 + axis], tap[axis + 2]);
      }
      sum += *weight++ * (x.contains(in) ? x[in] : 0);
    });
    return sum;
  });
}

struct PoolingSide {
  Index input, kernel, stride, pad;
};

Index pooled_size(const caffe::PoolingParameter& p, const PoolingSide& side, bool is_padded) {
  const double steps = static_cast<double>(side.input + 2 * side.pad - side.kernel) /
                       static_cast<double>(side.stride);
  const bool rounds_up = p.round_mode() == caffe::PoolingParameter::CEIL;
  const Index size = static_cast<Index>(rounds_up ? std::ceil(steps) : std::floor(steps)) + 1;
  return is_padded && (size - 1) * side.stride >= side.input + side.pad ? size - 1 : size;
}

}  // namespace

Arrays reference_convolution(const ReferenceCall& call) {
  Arrays tops;
  for (const Array& x : call.bottoms) {
    tops.push_back(convolve(call.param().convolution_param(), x, call.blobs));
  }
  return tops;
}

Arrays reference_pooling(const ReferenceCall& call) {
  const caffe::PoolingParameter& p = call.param().pooling_param();
  const Array& x = call.bottoms[0];
  const auto side = [&](Index input, Index kernel, Index stride, Index pad) {
    return PoolingSide{input, p.global_pooling() ? input : kernel + p.kernel_size(),
                       stride > 0 ? stride : p.stride(), pad + p.pad()};
  };
  const PoolingSide h = side(x.shape[2], p.kernel_h(), p.stride_h(), p.pad_h());
  const PoolingSide w = side(x.shape[3], p.kernel_w(), p.stride_w(), p.pad_w());
  const bool is_padded = h.pad + w.pad > 0;
  Array positions(
      {x.shape[0], x.shape[1], pooled_size(p, h, is_padded), pooled_size(p, w, is_padded)});
  const Array pooled = tabulate(positions.shape, [&](const Shape& out) {
    double largest = -FLT_MAX;
    double sum = 0;
    double area = 0;
    Shape in = out;
    for_positions({h.kernel, w.kernel}, [&](const Shape& tap) {
      in[2] = out[2] * h.stride - h.pad + tap[0];
      in[3] = out[3] * w.stride - w.pad + tap[1];
      if (in[2] < h.input + h.pad && in[3] < w.input + w.pad) ++area;
      if (!x.contains(in)) return;
      sum += x[in];
      if (x[in] > largest) positions[out] = static_cast<double>(in[2] * w.input + in[3]);
      largest = std::max(largest, x[in]);
    });
    return p.pool() == caffe::PoolingParameter::MAX ? largest : sum / area;
  });
  return {pooled, positions};
}

Arrays reference_lrn(const ReferenceCall& call) {
  const caffe::LRNParameter& p = call.param().lrn_param();
  const Array& x = call.bottoms[0];
  const Index size = p.local_size();
  const bool across = p.norm_region() == caffe::LRNParameter::ACROSS_CHANNELS;
  const Shape window = across ? Shape{1, size, 1, 1} : Shape{1, 1, size, size};
  return {tabulate(x.shape, [&](const Shape& centre) {
    double squares = 0;
    Shape in = centre;
    for_positions(window, [&](const Shape& tap) {
      for (std::size_t i = 0; i < in.size(); ++i) in[i] = centre[i] + tap[i] - window[i] / 2;
      if (x.contains(in)) squares += x[in] * x[in];
    });
    const double mean_square = squares / static_cast<double>(element_count(window));
    return x[centre] * std::pow((across ? p.k() : 1) + p.alpha() * mean_square, -p.beta());
  })};
}

}  // namespace learner::selftest
