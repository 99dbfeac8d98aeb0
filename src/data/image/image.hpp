#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "caffe/format/sample.hpp"

// For a loop over pixels: g++ also compiles it for AVX2, and the program picks one as it loads. The
// function must not throw. ThreadSanitizer is not yet loaded at that point, and would crash.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LEARNER_VECTORISED [[gnu::target_clones("avx2", "default"), gnu::flatten]]
#else
#define LEARNER_VECTORISED
#endif

namespace learner::data {

struct Rect {
  static Rect whole(caffe::Size size) { return {0, 0, size}; }
  Index bottom() const { return y + size.height; }
  Index right() const { return x + size.width; }
  Rect moved(Index down, Index across) const { return {y + down, x + across, size}; }
  Rect grown(Index margin) const;
  // The part that is inside `bounds`, which may be empty.
  Rect within(const Rect& bounds) const;

  Index y, x;
  caffe::Size size;
};

// Rows of channels-last pixels that something else owns. Colour is in the order B, G, R.
struct Pixels : caffe::PixelFormat {
  Pixels(const caffe::PixelFormat& format, void* first_row);

  std::uint8_t* row(Index y) const { return data + y * row_bytes; }
  Pixels part(const Rect& rect) const;

  std::uint8_t* data;
  Index row_bytes;
};

// Its pixels are uninitialised at first.
class Image : public Pixels {
 public:
  explicit Image(const caffe::PixelFormat& format);

 private:
  std::unique_ptr<std::uint8_t[]> memory_;
};

// Throws if the size is empty or past kMaxImagePixels.
void check_image_size(caffe::Size size);

// Both must have the same format.
void copy_pixels(const Pixels& from, const Pixels& to, bool mirrored = false);
// One value for each channel.
void fill_pixels(const Pixels& pixels, std::span<const float> colour);

// Fills `rect` of `to` from values in C x H x W order, which have the size of all of `to`.
void interleave(const char* planes, const Rect& rect, const Pixels& to);
// Byte pixels in C x H x W order.
std::string planar_bytes(const Pixels& pixels);

}  // namespace learner::data
