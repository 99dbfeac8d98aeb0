#pragma once

// What the loader and the plan that it feeds agree on.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "base/shape.hpp"

namespace learner {

// Far above any camera's. A larger image is refused before it is decoded.
constexpr Index kMaxImagePixels = Index{1} << 29;

struct Size {
  bool operator==(const Size&) const = default;
  // The factor that gives the shorter side this length.
  double scale_to_shorter(Index side) const {
    return static_cast<double>(side) / static_cast<double>(std::min(height, width));
  }
  Size scaled(double down, double across) const {
    return {std::max<Index>(1, std::lround(static_cast<double>(height) * down)),
            std::max<Index>(1, std::lround(static_cast<double>(width) * across))};
  }

  Index height, width;
};

enum class Interpolation { linear, area, nearest, cubic, lanczos };

struct PixelFormat {
  Shape shape() const { return {channels, size.height, size.width}; }
  Index pixel_bytes() const { return channels * (is_float ? Index{sizeof(float)} : 1); }

  Index channels;
  Size size;
  bool is_float = false;
};

// What a record holds: perhaps an image, which is transformed, and numbers, which are not.
struct RecordFormat {
  std::optional<PixelFormat> image;
  std::vector<Shape> fields;  // A label is one field with no axes.
  bool sizes_differ = false;  // The images are known not to have the first one's size.
  // Only their shorter side was set, so those of a like source may differ.
  bool keeps_proportions = false;
  bool has_objects = false;
  Index joints = 0;  // Of a record's first object.
  std::vector<std::string> joint_names = {};
};

// Where a sample lies in the mean image, and whether the loader mirrored it.
struct SampleWindow {
  std::int32_t y, x, mirrored;
};

}  // namespace learner
