// Mixup (Zhang et al., 2018) and cutmix (Yun et al., 2019).

#include <algorithm>
#include <cmath>

#include "data/augment/augment.hpp"
#include "data/image/effects.hpp"

namespace learner::data {
namespace {

// The logarithm of a gamma variate, by Marsaglia and Tsang's method. For a small shape, the variate
// itself would underflow.
double log_of_gamma_draw(double shape, const Random& random) {
  const double d = shape + 1 - 1.0 / 3;
  const double boost = std::log1p(-random.uniform(0)) / shape;
  for (std::uint64_t draw = 1;; draw += 2) {
    const double x = random.normal(draw);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log1p(-random.uniform(draw + 1)) < x * x / 2 + d - d * v + d * std::log(v))
      return std::log(d * v) + boost;
  }
}

// The smaller of the two parts into which a symmetric beta distribution divides 1.
float smaller_share(float alpha, const Random& random) {
  const double gap =
      log_of_gamma_draw(alpha, random.fork(0)) - log_of_gamma_draw(alpha, random.fork(1));
  return static_cast<float>(1 / (1 + std::exp(std::abs(gap))));
}

}  // namespace

float mix(const Pixels& pixels, const Pixels& other, const caffe::Transform::Mixing& rule,
          const Random& random) {
  enum : std::uint64_t { kHappens, kCuts, kShare, kCutY, kCutX };
  if (random.uniform(kHappens) >= rule.probability) return 0;
  const bool cuts = rule.mixup_alpha == 0 || (rule.cutmix_alpha > 0 && random.below(kCuts, 2) == 1);
  const float share =
      smaller_share(cuts ? rule.cutmix_alpha : rule.mixup_alpha, random.fork(kShare));
  if (!cuts) {
    blend(pixels, other, share);
    return share;
  }
  const caffe::Size size = pixels.size.scaled(std::sqrt(share), std::sqrt(share));
  const Rect cut{static_cast<Index>(random.below(kCutY, pixels.size.height - size.height + 1)),
                 static_cast<Index>(random.below(kCutX, pixels.size.width - size.width + 1)), size};
  copy_pixels(other.part(cut), pixels.part(cut));
  return static_cast<float>(size.height * size.width) /
         static_cast<float>(pixels.size.height * pixels.size.width);
}

}  // namespace learner::data
