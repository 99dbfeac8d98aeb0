// Each sample and group is one matmul of its patches.

#include "simulator/convolution.hpp"

#include <algorithm>

#include "simulator/numbers.hpp"

namespace learner::simulator {
namespace {

Index pixels_of(const Shape& shape) { return element_count(shape) / shape[0] / shape[1]; }

// For each pixel of y and each tap of the filter, the pixel of x under it, or -1 in the padding.
std::vector<Index> pixels_under_taps(const Convolution& c) {
  const Index taps = pixels_of(c.w);
  std::vector<Index> sources(pixels_of(c.y) * taps);
  for (Index i = 0; i < std::ssize(sources); ++i) {
    Index pixel = i / taps;
    Index tap = c.flips_filter ? taps - 1 - i % taps : i % taps;
    Index spacing = 1;
    for (Index axis = std::ssize(c.stride) - 1; axis >= 0 && sources[i] >= 0; --axis) {
      const Index at = pixel % c.y[axis + 2] * c.stride[axis] - c.pad[axis] +
                       tap % c.w[axis + 2] * c.dilation[axis];
      sources[i] = at >= 0 && at < c.x[axis + 2] ? sources[i] + at * spacing : -1;
      pixel /= c.y[axis + 2];
      tap /= c.w[axis + 2];
      spacing *= c.x[axis + 2];
    }
  }
  return sources;
}

}  // namespace

void Convolution::compute(Result result, std::vector<float>& x_values, std::vector<float>& w_values,
                          std::vector<float>& y_values) const {
  const std::vector<Index> sources = pixels_under_taps(*this);
  const Index channels = w[1];
  const Index groups = x[1] / channels;
  const Index filters = w[0] / groups;
  const Index pixels = pixels_of(y);
  const Index depth = pixels_of(w) * channels;
  std::vector<float> patches(pixels * depth);
  std::vector<float> sums(pixels * filters);
  for (Index part = 0; part < x[0] * groups; ++part) {
    const Index sample = part / groups;
    const Index group = part % groups;
    float* image = &x_values[sample * pixels_of(x) * x[1] + group * channels];
    float* weights = &w_values[group * filters * depth];
    float* outputs = &y_values[sample * pixels * y[1] + group * filters];
    for (Index i = 0; i < std::ssize(sources) && result != Result::x; ++i) {
      for (Index c = 0; c < channels; ++c)
        patches[i * channels + c] = sources[i] < 0 ? 0 : image[sources[i] * x[1] + c];
    }
    if (result == Result::y) {
      multiply(pixels, filters, depth, patches.data(), false, weights, true, 0, sums.data());
      for (Index i = 0; i < pixels; ++i)
        std::copy_n(&sums[i * filters], filters, outputs + i * y[1]);
      continue;
    }
    for (Index i = 0; i < pixels; ++i) std::copy_n(outputs + i * y[1], filters, &sums[i * filters]);
    if (result == Result::w) {
      multiply(filters, depth, pixels, sums.data(), true, patches.data(), false, 1, weights);
      continue;
    }
    multiply(pixels, depth, filters, sums.data(), false, weights, false, 0, patches.data());
    for (Index i = 0; i < std::ssize(sources); ++i) {
      for (Index c = 0; c < channels && sources[i] >= 0; ++c)
        image[sources[i] * x[1] + c] += patches[i * channels + c];
    }
  }
}

}  // namespace learner::simulator
