#include "data/image.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.hpp"

namespace learner {
namespace {

// The two source positions around a target position, and the weight of the second.
struct Between {
  Index first, second;
  float weight;
};

std::vector<Between> sample_points(Index from, Index to) {
  std::vector<Between> points;
  const double step = static_cast<double>(from) / static_cast<double>(to);
  for (Index i = 0; i < to; ++i) {
    const double position = std::max(0.0, (static_cast<double>(i) + 0.5) * step - 0.5);
    const auto first = static_cast<Index>(position);
    points.push_back({first, std::min(first + 1, from - 1),
                      static_cast<float>(position - static_cast<double>(first))});
  }
  return points;
}

float blend(float first, float second, float weight) { return first + (second - first) * weight; }

}  // namespace

Image::Image(Index channels, Index height, Index width)
    : channels(channels), height(height), width(width) {
  if (height < 1 || width < 1 || height > kMaxImagePixels / width) {
    fail("an image of {}x{} pixels is empty or exceeds the limit of {}", width, height,
         kMaxImagePixels);
  }
  bytes.resize(channels * height * width);
}

Image with_channels(Image image, Index channels) {
  if (image.channels == channels) return image;
  Image result(channels, image.height, image.width);
  for (Index pixel = 0; pixel < image.height * image.width; ++pixel) {
    const std::uint8_t* in = image.data() + pixel * image.channels;
    std::uint8_t* out = result.data() + pixel * channels;
    if (channels == 3) {
      std::fill_n(out, channels, in[0]);
    } else {
      *out = static_cast<std::uint8_t>((114 * in[0] + 587 * in[1] + 299 * in[2] + 500) / 1000);
    }
  }
  return result;
}

Image resized(const Image& image, Index height, Index width) {
  Image result(image.channels, height, width);
  const std::vector<Between> columns = sample_points(image.width, width);
  const Index channels = image.channels;
  std::uint8_t* out = result.data();
  for (const Between& y : sample_points(image.height, height)) {
    const std::uint8_t* upper = image.data() + y.first * image.width * channels;
    const std::uint8_t* lower = image.data() + y.second * image.width * channels;
    for (const Between& x : columns) {
      for (Index c = 0; c < channels; ++c) {
        const Index left = x.first * channels + c;
        const Index right = x.second * channels + c;
        const float value = blend(blend(upper[left], upper[right], x.weight),
                                  blend(lower[left], lower[right], x.weight), y.weight);
        *out++ = static_cast<std::uint8_t>(std::lrint(value));
      }
    }
  }
  return result;
}

std::string planar_bytes(const Image& image) {
  std::string planes(image.bytes.size(), '\0');
  const Index pixels = image.height * image.width;
  for (Index c = 0; c < image.channels; ++c) {
    for (Index i = 0; i < pixels; ++i) planes[c * pixels + i] = image.bytes[i * image.channels + c];
  }
  return planes;
}

}  // namespace learner
