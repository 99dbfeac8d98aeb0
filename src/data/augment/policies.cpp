// TrivialAugment and RandAugment, with the ranges that torchvision gives them.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "data/augment/augment.hpp"
#include "data/image/effects.hpp"
#include "data/image/processing.hpp"

namespace learner::data {
namespace {

enum class Operation {
  nothing,
  shear_x,
  shear_y,
  shift_x,
  shift_y,
  rotation,
  brightness,
  saturation,
  contrast,
  sharpness,
  posterising,
  solarising,
  automatic_contrast,
  equalising,
};
constexpr std::uint64_t kOperations = static_cast<std::uint64_t>(Operation::equalising) + 1;

// What the operations do at their full strength.
struct Extremes {
  float shear, shift_pixels, shift_share, degrees, factor, lost_bits;
};
constexpr Extremes kUsualExtremes{0.3F, 0, 150.0F / 331, 30, 0.9F, 4};
constexpr Extremes kWideExtremes{0.99F, 32, 0, 135, 0.99F, 6};

// Each pixel comes from where `m` takes it, with the origin in the middle of the image.
void move_pixels(const Pixels& pixels, std::array<float, 6> m, std::span<const float> fill) {
  const float x = static_cast<float>(pixels.size.width - 1) / 2;
  const float y = static_cast<float>(pixels.size.height - 1) / 2;
  m[2] += x - m[0] * x - m[1] * y;
  m[5] += y - m[3] * x - m[4] * y;
  const Image before(pixels);
  copy_pixels(pixels, before);
  warp(before, m, fill, pixels);
}

// `strength` is from -1 to 1.
void apply(Operation operation, float strength, const caffe::Transform& transform,
           const Pixels& pixels) {
  const Extremes& most = transform.policy->is_wide ? kWideExtremes : kUsualExtremes;
  const auto move = [&](std::array<float, 6> m) { move_pixels(pixels, m, transform.fill); };
  const auto shift = [&](Index side) {
    return std::round(strength * (most.shift_pixels + most.shift_share * static_cast<float>(side)));
  };
  const float angle = strength * most.degrees * std::numbers::pi_v<float> / 180;
  const float factor = 1 + strength * most.factor;
  switch (operation) {
    case Operation::nothing:
      return;
    case Operation::shear_x:
      return move({1, strength * most.shear, 0, 0, 1, 0});
    case Operation::shear_y:
      return move({1, 0, 0, strength * most.shear, 1, 0});
    case Operation::shift_x:
      return move({1, 0, shift(pixels.size.width), 0, 1, 0});
    case Operation::shift_y:
      return move({1, 0, 0, 0, 1, shift(pixels.size.height)});
    case Operation::rotation:
      return move({std::cos(angle), -std::sin(angle), 0, std::sin(angle), std::cos(angle), 0});
    case Operation::brightness:
      return scale_brightness(pixels, factor);
    case Operation::saturation:
      return scale_saturation(pixels, factor, transform.reverses_channels);
    case Operation::contrast:
      return scale_contrast(pixels, factor, transform.reverses_channels);
    case Operation::sharpness:
      return scale_sharpness(pixels, factor);
    case Operation::posterising:
      return posterise(pixels,
                       8 - static_cast<int>(std::lround(std::abs(strength) * most.lost_bits)));
    case Operation::solarising:
      return solarise(pixels, 256 * (1 - std::abs(strength)));
    case Operation::automatic_contrast:
      return stretch_contrast(pixels);
    case Operation::equalising:
      return equalise(pixels);
  }
}

}  // namespace

void apply_policy(const Pixels& pixels, const caffe::Transform& transform, const Random& random) {
  const caffe::Transform::Policy& policy = transform.policy.value();
  for (Index i = 0; i < policy.operations; ++i) {
    const Random draws = random.fork(i);
    const float size =
        std::clamp(between(policy.strength, draws, 1) + policy.noise * draws.normal(2), 0.0F, 1.0F);
    apply(static_cast<Operation>(draws.below(0, kOperations)),
          draws.below(3, 2) == 0 ? size : -size, transform, pixels);
  }
}

}  // namespace learner::data
