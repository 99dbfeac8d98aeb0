#include "layers/filler.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner {
namespace {

using Kind = ops::Distribution::Kind;

float fan(const caffe::FillerParameter& filler, const Shape& shape) {
  const ChannelSplit split(shape);
  const auto fan_in = static_cast<float>(split.channels * split.inner);
  const auto fan_out = static_cast<float>(split.outer * split.inner);
  if (filler.variance_norm() == caffe::FillerParameter::FAN_IN) return fan_in;
  if (filler.variance_norm() == caffe::FillerParameter::FAN_OUT) return fan_out;
  return (fan_in + fan_out) / 2;
}

ops::Distribution uniform(float low, float high) {
  if (!(low <= high)) fail("the uniform filler's min {} is above its max {}", low, high);
  return {.kind = Kind::uniform, .offset = low, .spread = high - low};
}

ops::Distribution gaussian(const caffe::FillerParameter& filler, const Shape& shape) {
  if (!(filler.std() >= 0)) fail("the gaussian filler's std {} is negative", filler.std());
  const auto outputs = static_cast<float>(ChannelSplit(shape).outer);
  return {.kind = Kind::normal,
          .offset = filler.mean(),
          .spread = filler.std(),
          .density = filler.sparse() < 0 ? 1 : static_cast<float>(filler.sparse()) / outputs};
}

}  // namespace

ops::Distribution read_filler(const caffe::FillerParameter& filler, const Shape& shape) {
  const std::string& type = filler.type();
  if (type == "gaussian") return gaussian(filler, shape);
  if (filler.sparse() != -1) fail("only the gaussian filler can be sparse");
  if (type == "constant") return {.offset = filler.value()};
  if (type == "uniform") return uniform(filler.min(), filler.max());
  if (type == "msra") return {.kind = Kind::normal, .spread = std::sqrt(2 / fan(filler, shape))};
  if (type == "xavier") {
    const float bound = std::sqrt(3 / fan(filler, shape));
    return uniform(-bound, bound);
  }
  if (type == "positive_unitball") {
    // Above zero, so that no slice sums to zero.
    return {.kind = Kind::uniform, .offset = 0x1p-24F, .spread = 1, .slices_sum_to_one = true};
  }
  if (type == "bilinear") {
    if (shape.size() != 4 || shape[2] != shape[3]) {
      fail("the bilinear filler needs a square kernel, not a blob of shape {}", to_string(shape));
    }
    return {.kind = Kind::bilinear, .side = static_cast<std::uint64_t>(shape[3])};
  }
  fail("unknown filler type \"{}\"{}", type,
       did_you_mean(type, {"constant", "uniform", "gaussian", "xavier", "msra", "positive_unitball",
                           "bilinear"}));
}

}  // namespace learner
