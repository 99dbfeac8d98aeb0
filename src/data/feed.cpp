#include "data/feed.hpp"

#include <cstring>

#include "base/error.hpp"

namespace learner {
namespace {

enum Draw : std::uint64_t { kCropY, kCropX, kMirror };

void check_format(const Feed& feed, const SampleFormat& format) {
  const Shape& shape = format.shape;
  const Shape& first = feed.format.shape;
  if (format.is_float != feed.format.is_float) fail("the database mixes bytes and floats");
  if (shape[0] != first[0]) {
    fail("it has {} channels, but the first record has {}; for encoded images, set force_color",
         shape[0], first[0]);
  }
  if (shape != first && !feed.sizes_may_differ) {
    fail(
        "it has shape {}, but the first record has {}; convert the images to one size, or use "
        "crop_size with mean_value",
        to_string(shape), to_string(first));
  }
  if (feed.crop > shape[1] || feed.crop > shape[2]) {
    fail("its shape {} is smaller than crop_size {}", to_string(shape), feed.crop);
  }
}

SampleWindow draw_window(const Feed& feed, const Shape& shape, Index number) {
  const Random random = feed.random.fork(number);
  const auto offset = [&](Index size, Draw draw) {
    const Index room = feed.crop == 0 ? 0 : size - feed.crop;
    return static_cast<std::int32_t>(feed.crops_at_random ? random.below(draw, room + 1)
                                                          : room / 2);
  };
  return {offset(shape[1], kCropY), offset(shape[2], kCropX),
          feed.mirrors ? static_cast<std::int32_t>(random.below(kMirror, 2)) : 0};
}

template <std::size_t kValueBytes>
void copy_window(const Sample& sample, SampleWindow window, Index height, Index width,
                 std::byte* out) {
  const Shape& shape = sample.format.shape;
  const Index channels = shape[0];
  const Index channel_step = sample.is_planar ? shape[1] * shape[2] : 1;
  const Index pixel_step = sample.is_planar ? 1 : channels;
  const Index step = window.mirrored != 0 ? -pixel_step : pixel_step;
  const Index first_x = window.mirrored != 0 ? window.x + width - 1 : window.x;
  const char* in = sample.bytes.data();
  for (Index y = 0; y < height; ++y, out += width * channels * kValueBytes) {
    const Index start = ((window.y + y) * shape[2] + first_x) * pixel_step;
    if (step == channels) {
      std::memcpy(out, in + start * kValueBytes, width * channels * kValueBytes);
      continue;
    }
    for (Index c = 0; c < channels; ++c) {
      for (Index x = 0; x < width; ++x) {
        std::memcpy(out + (x * channels + c) * kValueBytes,
                    in + (start + c * channel_step + x * step) * kValueBytes, kValueBytes);
      }
    }
  }
}

}  // namespace

void Feed::write_sample(Index number, Index row, std::byte* buffer) const {
  const Index record = number % source->size();
  Sample sample;
  try {
    sample = source->read(record);
    check_format(*this, sample.format);
  } catch (const Error& error) {
    fail("{}: {}: {}", where, source->describe(record), error.what());
  }
  const SampleWindow window = draw_window(*this, sample.format.shape, number);
  const Index height = crop == 0 ? format.shape[1] : crop;
  const Index width = crop == 0 ? format.shape[2] : crop;
  const Index first_value = row * format.shape[0] * height * width;
  if (format.is_float) {
    copy_window<sizeof(float)>(sample, window, height, width,
                               buffer + pixels + first_value * sizeof(float));
  } else {
    copy_window<1>(sample, window, height, width, buffer + pixels + first_value);
  }
  std::memcpy(buffer + windows + row * sizeof(window), &window, sizeof(window));
  std::memcpy(buffer + labels + row * sizeof(float), &sample.label, sizeof(float));
}

}  // namespace learner
