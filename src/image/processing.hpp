#pragma once

// What OpenCV does for us. Each function runs on the calling thread alone.

#include <array>
#include <string>

#include "image/image.hpp"

namespace learner {

// `linear` is what Caffe's converter and ImageData layer use, bit for bit.
Image resized(const Pixels& pixels, Size size, Interpolation interpolation);

// Between grey and colour.
Image with_channels(Image image, Index channels);

// How an image must be turned to stand upright: transposed, and then flipped.
struct Orientation {
  // From EXIF's tag. A value outside 1 to 8 means upright.
  static Orientation from_exif(int tag);

  Size upright(Size stored) const {
    return transposes ? Size{stored.width, stored.height} : stored;
  }
  // Where a part of the upright image is stored.
  Rect stored(Rect rect, Size upright_size) const;
  Image turn(Image stored) const;

  bool transposes = false, flips_rows = false, flips_columns = false;
};

// Of byte pixels. A grey image takes only the brightness and the contrast.
struct ColourChange {
  float brightness = 0;  // Added.
  float contrast = 1;    // A factor.
  float saturation = 1;  // A factor.
  int hue = 0;           // Added; 180 is a full turn.
  bool contrast_is_last = false;
  std::array<int, 3> channel_order{0, 1, 2};
};
void change_colours(const Pixels& pixels, const ColourChange& change);

// One line of light text, as much of it as fits. Only ASCII has glyphs.
void draw_text(const Pixels& pixels, const std::string& text);

std::string opencv_version();

}  // namespace learner
