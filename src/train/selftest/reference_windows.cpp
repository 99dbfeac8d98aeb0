#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "base/random.hpp"
#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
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
  Shape stride, pad, dilation;
  for (std::size_t axis = 0; axis + 2 < w.shape.size(); ++axis) {
    stride.push_back(setting(p.stride(), p.stride_h(), p.stride_w(), axis, 1));
    pad.push_back(setting(p.pad(), p.pad_h(), p.pad_w(), axis, 0));
    dilation.push_back(setting(p.dilation(), 0, 0, axis, 1));
  }
  const auto source = [&](std::size_t axis, Index out, Index tap) {
    return out * stride[axis] - pad[axis] + tap * dilation[axis];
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
    const Index first_channel = filter / (p.num_output() / p.group()) * w.shape[1];
    Shape in = out;
    const double* weight = &w.values[filter * element_count(one_filter)];
    for_positions(one_filter, [&](const Shape& tap) {
      in[channel_axis] = first_channel + tap[1];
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

// Where a tap of the kernel meets the larger image, for a position in the smaller one.
Shape under_tap(const caffe::ConvolutionParameter& p, Shape position, const Shape& tap) {
  for (std::size_t axis = 0; axis + 2 < position.size(); ++axis) {
    position[axis + 2] = position[axis + 2] * setting(p.stride(), 0, 0, axis, 1) -
                         setting(p.pad(), 0, 0, axis, 0) +
                         tap[axis + 2] * setting(p.dilation(), 0, 0, axis, 1);
  }
  return position;
}

Arrays reference_deconvolution(const ReferenceCall& call) {
  const caffe::ConvolutionParameter& p = call.param().convolution_param();
  const Array& x = call.bottoms[0];
  const Array& w = call.blobs[0];
  const auto last = [](Shape shape) {
    for (Index& size : shape) --size;
    return shape;
  };
  Shape shape = under_tap(p, last(x.shape), last(w.shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] += 1 - (axis < 2 ? 0 : setting(p.pad(), 0, 0, axis - 2, 0));
  Array y = tabulate(with_axis(shape, 1, p.num_output()), [&](const Shape& at) {
    return p.bias_term() ? call.blobs[1].values[at[1]] : 0;
  });
  for_positions(x.shape, [&](const Shape& in) {
    for_positions(with_axis(w.shape, 0, 1), [&](const Shape& tap) {
      const Index group = in[1] / (x.shape[1] / p.group());
      const Shape out = with_axis(under_tap(p, in, tap), 1, group * w.shape[1] + tap[1]);
      if (y.contains(out)) y[out] += x[in] * w[with_axis(tap, 0, in[1])];
    });
  });
  return {y};
}

// For a square kernel with no dilation.
Arrays reference_im2col(const ReferenceCall& call) {
  const caffe::ConvolutionParameter& p = call.param().convolution_param();
  const Array& x = call.bottoms[0];
  const Index side = p.kernel_size(0);
  const auto size = [&](Index input) {
    return (input + Index{2} * p.pad(0) - side) / p.stride(0) + 1;
  };
  return {tabulate({x.shape[0], x.shape[1] * side * side, size(x.shape[2]), size(x.shape[3])},
                   [&](const Shape& at) {
                     const Shape in = under_tap(p, with_axis(at, 1, at[1] / side / side),
                                                {0, 0, at[1] / side % side, at[1] % side});
                     return x.contains(in) ? x[in] : 0;
                   })};
}

// Maxima with no padding.
Arrays pool_boxes(const caffe::PoolingParameter& p, const Array& x) {
  Shape shape = x.shape;
  Shape box{1, 1};
  for (int i = 0; i < p.kernel_shape().dim_size(); ++i) {
    box.push_back(p.kernel_shape().dim(i));
    shape[i + 2] = pooled_size(p, {shape[i + 2], box.back(), p.stride_shape().dim(i), 0}, false);
  }
  return {tabulate(shape, [&](const Shape& out) {
    double largest = -INFINITY;
    for_positions(box, [&](const Shape& tap) {
      Shape in = out;
      for (int i = 2; i < std::ssize(in); ++i)
        in[i] = out[i] * p.stride_shape().dim(i - 2) + tap[i];
      if (x.contains(in)) largest = std::max(largest, x[in]);
    });
    return largest;
  })};
}

// Maxima, for sides that each level divides.
Arrays reference_spp(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const Index levels = call.param().spp_param().pyramid_height();
  Array y({x.shape[0], x.shape[1] * ((Index{1} << 2 * levels) - 1) / 3});
  std::ranges::fill(y.values, -INFINITY);
  for_positions(x.shape, [&](const Shape& at) {
    for (Index bins = 1, first = 0; bins < Index{1} << levels;
         first += x.shape[1] * bins * bins, bins *= 2) {
      double& largest = y[{at[0], first + (at[1] * bins + at[2] * bins / x.shape[2]) * bins +
                                      at[3] * bins / x.shape[3]}];
      largest = std::max(largest, x[at]);
    }
  });
  return {y};
}

Arrays reference_convolution(const ReferenceCall& call) {
  Arrays tops;
  for (const Array& x : call.bottoms) {
    tops.push_back(convolve(call.param().convolution_param(), x, call.blobs));
  }
  return tops;
}

// `number` counts the layer's outputs.
double stochastic_value(const ReferenceCall& call, const std::vector<double>& window,
                        Index number) {
  const double sum = std::accumulate(window.begin(), window.end(), 0.0);
  if (call.param().phase() == caffe::TEST)
    return sum > 0 ? std::inner_product(window.begin(), window.end(), window.begin(), 0.0) / sum
                   : 0;
  const Index side = call.param().pooling_param().kernel_size();
  double rest = sum * Random(call.seed).fork(call.spec.random_key() + side * side).uniform(number);
  return *std::find_if(window.begin(), window.end() - 1,
                       [&](double value) { return (rest -= value) <= 0; });
}

Arrays reference_pooling(const ReferenceCall& call) {
  const caffe::PoolingParameter& p = call.param().pooling_param();
  const Array& x = call.bottoms[0];
  if (p.has_kernel_shape()) return pool_boxes(p, x);
  const auto side = [&](Index input, Index kernel, Index stride, Index pad) {
    return PoolingSide{input, p.global_pooling() ? input : kernel + p.kernel_size(),
                       stride > 0 ? stride : p.stride(), pad + p.pad()};
  };
  const PoolingSide h = side(x.shape[2], p.kernel_h(), p.stride_h(), p.pad_h());
  const PoolingSide w = side(x.shape[3], p.kernel_w(), p.stride_w(), p.pad_w());
  const bool is_padded = h.pad + w.pad > 0;
  Array positions(
      {x.shape[0], x.shape[1], pooled_size(p, h, is_padded), pooled_size(p, w, is_padded)});
  Index number = 0;
  const Array pooled = tabulate(positions.shape, [&](const Shape& out) {
    std::vector<double> window;
    double largest = -FLT_MAX;
    double sum = 0;
    double area = 0;
    Shape in = out;
    for_positions({h.kernel, w.kernel}, [&](const Shape& tap) {
      in[2] = out[2] * h.stride - h.pad + tap[0];
      in[3] = out[3] * w.stride - w.pad + tap[1];
      if (in[2] < h.input + h.pad && in[3] < w.input + w.pad) ++area;
      if (!x.contains(in)) return;
      sum += window.emplace_back(x[in]);
      if (x[in] > largest) positions[out] = static_cast<double>(in[2] * w.input + in[3]);
      largest = std::max(largest, x[in]);
    });
    if (p.pool() == caffe::PoolingParameter::STOCHASTIC)
      return stochastic_value(call, window, number++);
    if (p.exclude_pad()) return sum / static_cast<double>(window.size());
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

}  // namespace

ReferenceLayers window_references() {
  return {{"Convolution", reference_convolution}, {"Deconvolution", reference_deconvolution},
          {"Im2col", reference_im2col},           {"LRN", reference_lrn},
          {"Pooling", reference_pooling},         {"SPP", reference_spp}};
}

}  // namespace learner::train::selftest
