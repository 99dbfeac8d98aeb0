#pragma once

#include <optional>
#include <string>

#include "base/shape.hpp"

namespace learner {

// A kernel size, stride, pad or dilation as a file gives it: one value, one for each axis, or
// `_h` and `_w`.
struct WindowSetting {
  std::string field;  // Such as "pooling_param.stride".
  Shape values;
  std::optional<Index> height = {}, width = {};
  std::optional<Index> fallback = {};  // Without one, the setting is required.
  Index least = 1;

  // One value for each of `axes` spatial axes.
  Shape resolve(std::size_t axes) const;
};

inline std::optional<Index> if_set(bool is_set, Index value) {
  return is_set ? std::optional(value) : std::nullopt;
}

}  // namespace learner
