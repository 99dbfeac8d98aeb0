#pragma once

#include "base/random.hpp"
#include "format/transform.hpp"
#include "image/picture.hpp"

namespace learner {

// What is drawn for one sample's geometry. The part `source` of the image is resized to `resized`,
// and `crop` is cut from that; where the crop reaches outside, there is padding.
struct Framing {
  Rect source;
  Size resized;
  Interpolation interpolation;
  Rect crop;
  bool mirrored;
};

// `random` is the sample's own.
Framing draw_framing(const Transform& transform, Size stored, const Random& random);

// Writes the transformed picture to `out`, decoding only what that shows.
SampleWindow augment(const Picture& picture, const Transform& transform, const Random& random,
                     const Pixels& out);

}  // namespace learner
