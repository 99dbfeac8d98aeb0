#include "data/augment/augment.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "data/image/processing.hpp"

namespace learner::data {

using caffe::Size;
using caffe::Transform;

namespace {

// Resumed runs depend on these numbers, so new ones go at the end.
enum Draw : std::uint64_t {
  kCropY,
  kCropX,
  kMirror,
  kInterpolation,
  kShorterSide,
  kVerticalStretch,
  kHorizontalStretch,
  kArea,
  kCutoutY,
  kCutoutX,
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kContrastIsLast,
  kChannelOrder,
  kPolicy,
  kErasing,
};

Index up_to(Index most, const Random& random, std::uint64_t draw) {
  return static_cast<Index>(random.below(draw, most + 1));
}

Size draw_size(const Transform::ShorterSide& rule, Size stored, Index least, const Random& random) {
  const Index side = rule.lower + up_to(rule.upper - rule.lower, random, kShorterSide);
  double scale = side == 0 ? 1 : stored.scale_to_shorter(side);
  if (!rule.enlarges) scale = std::min(scale, 1.0);
  scale = std::max(scale, stored.scale_to_shorter(least));
  const Size size =
      stored.scaled(scale * between(rule.vertical_stretch, random, kVerticalStretch),
                    scale * between(rule.horizontal_stretch, random, kHorizontalStretch));
  return {std::max(size.height, least), std::max(size.width, least)};
}

// torchvision rounds the longer side down.
Size as_in_torchvision(Size size, Size stored) {
  return stored.height < stored.width
             ? Size{size.height, size.height * stored.width / stored.height}
             : Size{size.width * stored.height / stored.width, size.width};
}

Rect draw_area(const Transform::RandomArea& rule, Size stored, const Random& random) {
  const float widest = std::abs(std::log(rule.side_change));
  for (Index attempt = 0; attempt < rule.attempts; ++attempt) {
    const Random draws = random.fork(attempt);
    const double side = std::sqrt(between(rule.share, draws, 0) *
                                  static_cast<double>(stored.height * stored.width));
    const double change = std::exp(between({-widest, widest}, draws, 1));
    const Size size = Size{1, 1}.scaled(side / change, side * change);
    if (size.height > stored.height || size.width > stored.width) continue;
    return {up_to(stored.height - size.height, draws, 2),
            up_to(stored.width - size.width, draws, 3), size};
  }
  // The largest central part whose aspect ratio is allowed.
  const double ratio = std::exp(2.0 * widest);
  const Size longest = Size{stored.width, stored.height}.scaled(ratio, ratio);
  const Size size{std::min(stored.height, longest.height), std::min(stored.width, longest.width)};
  return {(stored.height - size.height) / 2, (stored.width - size.width) / 2, size};
}

ColourChange draw_colours(const Transform::Jitter& jitter, const Random& random) {
  const auto drawn = [&](const Transform::Chance& chance, Draw draw, float otherwise) {
    const Random draws = random.fork(draw);
    return draws.uniform(0) < chance.probability ? between(chance.range, draws, 1) : otherwise;
  };
  ColourChange change{.brightness = drawn(jitter.brightness, kBrightness, 0),
                      .contrast = drawn(jitter.contrast, kContrast, 1),
                      .saturation = drawn(jitter.saturation, kSaturation, 1),
                      .hue = static_cast<int>(std::lround(drawn(jitter.hue, kHue, 0))),
                      .contrast_is_last = random.below(kContrastIsLast, 2) == 1};
  if (const Random draws = random.fork(kChannelOrder);
      draws.uniform(0) < jitter.channel_order.probability) {
    for (Index i = up_to(5, draws, 1); i > 0; --i)
      std::ranges::next_permutation(change.channel_order);
  }
  return change;
}

// Its centre may be anywhere, so that a part of it may fall outside.
Rect draw_cutout(Index side, Size size, const Random& random) {
  return Rect{up_to(size.height - 1, random, kCutoutY) - side / 2,
              up_to(size.width - 1, random, kCutoutX) - side / 2,
              {side, side}}
      .within(Rect::whole(size));
}

}  // namespace

Framing draw_framing(const Transform& transform, Size stored, const Random& random) {
  const Size output = transform.output_size(stored);
  const bool follows_torchvision = caffe::is_pillows(transform.shrinking.front());
  Rect source = Rect::whole(stored);
  Size size = transform.resized_size(stored).value_or(output);
  if (const auto* rule = std::get_if<Transform::ShorterSide>(&transform.resize)) {
    size = draw_size(*rule, stored, transform.crop - 2 * transform.pad, random);
    if (follows_torchvision) size = as_in_torchvision(size, stored);
  }
  if (const auto* rule = std::get_if<Transform::RandomArea>(&transform.resize)) {
    source = draw_area(*rule, stored, random.fork(kArea));
  }
  const auto offset = [&](Index length, Index kept, Draw draw) {
    const Index room = length + 2 * transform.pad - kept;
    if (room < 0) {
      fail(
          "its size {}x{} is smaller than crop_size {}; enlarge it with random_resize_param, or "
          "convert with --resize_shorter",
          size.height, size.width, transform.crop);
    }
    // Python rounds a half to the even side.
    const Index middle = room / 2 + (follows_torchvision && room % 4 == 3 ? 1 : 0);
    return (transform.crops_at_random ? up_to(room, random, draw) : middle) - transform.pad;
  };
  const bool enlarges = size.height * size.width > source.size.height * source.size.width;
  const auto& choices = enlarges ? transform.enlarging : transform.shrinking;
  return {.source = source,
          .resized = size,
          .interpolation = choices[random.below(kInterpolation, choices.size())],
          .crop = {offset(size.height, output.height, kCropY),
                   offset(size.width, output.width, kCropX), output},
          .mirrored = transform.mirrors && random.below(kMirror, 2) == 1};
}

ops::Box view_of(const Framing& framing, Size stored) {
  const auto box_of = [](const Rect& rect, Size whole) {
    const auto share = [](Index part, Index all) {
      return static_cast<float>(part) / static_cast<float>(all);
    };
    return ops::Box{share(rect.x, whole.width), share(rect.y, whole.height),
                    share(rect.right(), whole.width), share(rect.bottom(), whole.height)};
  };
  return box_of(framing.source, stored).part(box_of(framing.crop, framing.resized));
}

ops::SampleWindow augment(const Picture& picture, const Transform& transform, const Random& random,
                          const Pixels& out) {
  const Framing framing = draw_framing(transform, picture.format().size, random);
  paint(picture, transform, framing, random, out);
  return window_of(transform, framing);
}

void recolour(const Pixels& pixels, const Transform& transform, const Random& random) {
  if (transform.jitter) change_colours(pixels, draw_colours(*transform.jitter, random));
  if (transform.reverses_channels) reverse_channels(pixels);
}

// Zhong et al. (2020).
void erase_at_random(const Pixels& pixels, const Transform& transform, const Random& random) {
  const Random draws = random.fork(kErasing);
  if (draws.uniform(0) >= transform.erase_probability) return;
  const Transform::RandomArea rule{{0.02F, 1.0F / 3}, std::sqrt(0.3F), 10};
  const Rect area = draw_area(rule, pixels.size, draws.fork(1));
  // In a very narrow sample, no attempt may fit.
  if (2 * area.size.height * area.size.width <= pixels.size.height * pixels.size.width)
    fill_pixels(pixels.part(area), transform.fill);
}

void paint(const Picture& picture, const Transform& transform, const Framing& framing,
           const Random& random, const Pixels& out) {
  const Rect& crop = framing.crop;
  const Rect shown = crop.within(Rect::whole(framing.resized));
  if (shown.size != crop.size) fill_pixels(out, transform.fill);
  if (shown.size.height > 0 && shown.size.width > 0) {
    const Picture::Resized resized =
        picture.resize(framing.source, framing.resized, framing.interpolation, shown);
    recolour(resized.kept, transform, random);
    const Index left = framing.mirrored ? crop.right() - shown.right() : shown.x - crop.x;
    copy_pixels(resized.kept, out.part({shown.y - crop.y, left, shown.size}), framing.mirrored);
  }
  if (transform.policy) apply_policy(out, transform, random.fork(kPolicy));
  if (transform.cutout > 0) {
    fill_pixels(out.part(draw_cutout(transform.cutout, out.size, random)), transform.fill);
  }
  erase_at_random(out, transform, random);
}

ops::SampleWindow window_of(const Transform& transform, const Framing& framing) {
  const auto in_mean = [&](Index offset) {
    return static_cast<std::int32_t>(transform.follows_mean_image ? offset + transform.pad : 0);
  };
  return {in_mean(framing.crop.y), in_mean(framing.crop.x), framing.mirrored ? 1 : 0};
}

}  // namespace learner::data
