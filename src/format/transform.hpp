#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "base/sample.hpp"
#include "format/annotation_rules.hpp"

namespace learner {

// What the loader does to an image, in this order, whichever fork's fields asked for it.
struct Transform {
  struct Warp {
    Size size;
  };
  struct ShorterSide {
    Index lower, upper;  // Both 0: it keeps its length.
    bool enlarges = true;
    Range vertical_stretch = {}, horizontal_stretch = {};
  };
  // A share A of the image's area, with sides sqrt(A) * c and sqrt(A) / c, becomes the crop.
  struct RandomArea {
    Range share;
    float side_change;  // c lies between this and its inverse.
    Index attempts;
  };

  // A change of colour that is made with some probability.
  struct Chance {
    float probability = 0;
    Range range = {};
  };
  struct Jitter {
    Chance brightness, contrast, saturation, hue, channel_order;
  };

  bool resizes() const { return !std::holds_alternative<std::monostate>(resize); }
  // The size after resizing, unless that is drawn for each sample.
  std::optional<Size> resized_size(Size stored) const;
  Size output_size(Size stored) const;
  // Whether records of different sizes may meet in a batch.
  bool takes_any_size() const;

  std::variant<std::monostate, Warp, ShorterSide, RandomArea> resize = {};
  // One of them is drawn.
  std::vector<Interpolation> shrinking{Interpolation::linear}, enlarging{Interpolation::linear};
  Index pad = 0;
  Index crop = 0;  // 0: the size before padding.
  bool crops_at_random = false;
  std::optional<Jitter> jitter = {};
  Index cutout = 0;
  bool mirrors = false;

  std::variant<std::monostate, BoxRule, PersonRule> annotations = {};

  // The layer sets these two, from its mean.
  std::vector<float> fill = {};     // For padding and cutout.
  bool follows_mean_image = false;  // The mean is cropped where the sample is.
};

// Throws FieldError.
Transform read_transform(const caffe::LayerParameter& layer);

}  // namespace learner
