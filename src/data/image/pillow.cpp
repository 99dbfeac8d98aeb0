// Resizing that gives Pillow's pixels. Its filters widen as an image shrinks, and OpenCV's do not.

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.hpp"
#include "data/image/processing.hpp"

namespace learner::data {
namespace {

constexpr int kFractionBits = 22;

double tent(double x) { return std::max(1 - std::abs(x), 0.0); }

// Keys's, with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

LEARNER_VECTORISED void blend_rows(const std::uint8_t* first, Index row_bytes,
                                   const std::int32_t* weights, Index rows, Index count,
                                   std::int32_t* __restrict sums, std::uint8_t* __restrict to) {
  std::fill_n(sums, count, 1 << (kFractionBits - 1));
  for (Index row = 0; row < rows; ++row) {
    const std::uint8_t* from = first + row * row_bytes;
    const std::int32_t weight = weights[row];
#pragma omp simd
    for (Index i = 0; i < count; ++i) sums[i] += from[i] * weight;
  }
#pragma omp simd
  for (Index i = 0; i < count; ++i)
    to[i] = static_cast<std::uint8_t>(std::min(std::max(sums[i] >> kFractionBits, 0), 255));
}

Image with_height(const Pixels& from, Index height, bool is_cubic) {
  Image result({from.channels, {height, from.size.width}});
  const double step = static_cast<double>(from.size.height) / static_cast<double>(height);
  const double width = std::max(step, 1.0);
  const double reach = width * (is_cubic ? 2 : 1);
  std::vector<std::int32_t> sums(from.size.width * from.channels);
  std::vector<double> shares;
  std::vector<std::int32_t> weights;
  for (Index y = 0; y < height; ++y) {
    const double centre = (static_cast<double>(y) + 0.5) * step;
    const Index first = std::max<Index>(std::lround(centre - reach), 0);
    const Index end = std::min<Index>(std::lround(centre + reach), from.size.height);
    shares.clear();
    double total = 0;
    for (Index row = first; row < end; ++row) {
      const double distance = (static_cast<double>(row) + 0.5 - centre) / width;
      total += shares.emplace_back(is_cubic ? cubic(distance) : tent(distance));
    }
    weights.clear();
    for (const double share : shares)
      weights.push_back(
          static_cast<std::int32_t>(std::lround(share / total * (1 << kFractionBits))));
    blend_rows(from.row(first), from.row_bytes, weights.data(), end - first, std::ssize(sums),
               sums.data(), result.row(y));
  }
  return result;
}

}  // namespace

// Pillow resizes the width first. Transposing lets both passes work on whole rows.
Image resized_as_pillow(const Pixels& pixels, caffe::Size size, bool is_cubic) {
  if (pixels.is_float) fail("PIL_BILINEAR and PIL_BICUBIC need 8-bit pixels");
  return with_height(transposed(with_height(transposed(pixels), size.width, is_cubic)), size.height,
                     is_cubic);
}

}  // namespace learner::data
