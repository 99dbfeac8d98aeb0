#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/shape.hpp"

namespace learner {

// Far above any camera's. A larger image is refused before it is decoded.
constexpr Index kMaxImagePixels = Index{1} << 29;

// Rows of grey or BGR pixels, one byte a channel.
struct Image {
  Image(Index channels, Index height, Index width);

  std::uint8_t* data() { return reinterpret_cast<std::uint8_t*>(bytes.data()); }
  const std::uint8_t* data() const { return reinterpret_cast<const std::uint8_t*>(bytes.data()); }

  Index channels, height, width;
  std::string bytes;
};

// Converts to 1 or 3 channels.
Image with_channels(Image image, Index channels);

// Bilinear, between pixel centres, as Caffe's converter resizes.
Image resized(const Image& image, Index height, Index width);

// The bytes in C x H x W order.
std::string planar_bytes(const Image& image);

}  // namespace learner
