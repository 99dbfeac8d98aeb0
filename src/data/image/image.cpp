#include "data/image/image.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace learner::data {

using caffe::PixelFormat;

namespace {

template <Index kValue>
using Constant = std::integral_constant<Index, kValue>;

// Calls `loop(channels, value_bytes)`, with constants for the usual images so that it unrolls.
template <class Loop>
void with_layout(const PixelFormat& format, const Loop& loop) {
  if (format.is_float) return loop(format.channels, Constant<sizeof(float)>{});
  if (format.channels == 3) return loop(Constant<3>{}, Constant<1>{});
  if (format.channels == 1) return loop(Constant<1>{}, Constant<1>{});
  loop(format.channels, Constant<1>{});
}

// `planes` points at the row's first value in the first plane.
LEARNER_VECTORISED void interleave_row(const PixelFormat& format, Index width,
                                       const char* __restrict planes,
                                       std::uint8_t* __restrict row) {
  with_layout(format, [=](auto channels, auto value_bytes) {
    const Index plane_bytes = format.size.height * format.size.width * value_bytes;
    for (Index x = 0; x < width; ++x) {
      for (Index c = 0; c < channels; ++c) {
        std::memcpy(row + (x * channels + c) * value_bytes,
                    planes + c * plane_bytes + x * value_bytes, value_bytes);
      }
    }
  });
}

LEARNER_VECTORISED void separate_row(const PixelFormat& format, const std::uint8_t* __restrict row,
                                     char* __restrict planes) {
  const caffe::Size size = format.size;
  with_layout(format, [=](auto channels, auto /*value_bytes*/) {
    for (Index x = 0; x < size.width; ++x) {
      for (Index c = 0; c < channels; ++c) {
        planes[c * size.height * size.width + x] = static_cast<char>(row[x * channels + c]);
      }
    }
  });
}

}  // namespace

Rect Rect::grown(Index margin) const {
  return {y - margin, x - margin, {size.height + 2 * margin, size.width + 2 * margin}};
}

Rect Rect::within(const Rect& bounds) const {
  const Index top = std::clamp(y, bounds.y, bounds.bottom());
  const Index left = std::clamp(x, bounds.x, bounds.right());
  return {top,
          left,
          {std::clamp(bottom(), top, bounds.bottom()) - top,
           std::clamp(right(), left, bounds.right()) - left}};
}

Pixels::Pixels(const PixelFormat& format, void* first_row)
    : PixelFormat(format),
      data(static_cast<std::uint8_t*>(first_row)),
      row_bytes(size.width * pixel_bytes()) {}

Pixels Pixels::part(const Rect& rect) const {
  Pixels part = *this;
  part.size = rect.size;
  part.data = row(rect.y) + rect.x * pixel_bytes();
  return part;
}

Image::Image(const PixelFormat& format) : Pixels(format, nullptr) {
  check_image_size(size);
  memory_ = std::make_unique_for_overwrite<std::uint8_t[]>(size.height * row_bytes);
  data = memory_.get();
}

void check_image_size(caffe::Size size) {
  if (size.height < 1 || size.width < 1) fail("the image has no pixels");
  if (size.height > caffe::kMaxImagePixels / size.width) {
    fail("an image of {}x{} pixels exceeds the limit of {}", size.width, size.height,
         caffe::kMaxImagePixels);
  }
}

void copy_pixels(const Pixels& from, const Pixels& to, bool mirrored) {
  with_layout(from, [&](auto channels, auto value_bytes) {
    const Index bytes = channels * value_bytes;
    const Index width = from.size.width;
    for (Index y = 0; y < from.size.height; ++y) {
      const std::uint8_t* in = from.row(y);
      std::uint8_t* out = to.row(y);
      if (!mirrored) std::memcpy(out, in, width * bytes);
      for (Index x = 0; mirrored && x < width; ++x) {
        std::memcpy(out + x * bytes, in + (width - 1 - x) * bytes, bytes);
      }
    }
  });
}

void fill_pixels(const Pixels& pixels, std::span<const float> colour) {
  std::vector<std::uint8_t> row(pixels.size.width * pixels.pixel_bytes());
  if (row.empty()) return;
  for (Index i = 0; i < pixels.size.width * pixels.channels; ++i) {
    const float value = colour[i % pixels.channels];
    if (pixels.is_float) {
      std::memcpy(&row[i * sizeof(float)], &value, sizeof(float));
    } else {
      row[i] = static_cast<std::uint8_t>(std::lrint(std::clamp(value, 0.F, 255.F)));
    }
  }
  for (Index y = 0; y < pixels.size.height; ++y) std::ranges::copy(row, pixels.row(y));
}

void interleave(const char* planes, const Rect& rect, const Pixels& to) {
  const Index value_bytes = to.pixel_bytes() / to.channels;
  const Pixels part = to.part(rect);
  for (Index y = 0; y < rect.size.height; ++y) {
    interleave_row(to, rect.size.width,
                   planes + ((rect.y + y) * to.size.width + rect.x) * value_bytes, part.row(y));
  }
}

std::string planar_bytes(const Pixels& pixels) {
  std::string planes(element_count(pixels.shape()), '\0');
  for (Index y = 0; y < pixels.size.height; ++y)
    separate_row(pixels, pixels.row(y), &planes[y * pixels.size.width]);
  return planes;
}

}  // namespace learner::data
