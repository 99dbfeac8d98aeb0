#include <numeric>

#include "caffe/format/prototxt.hpp"
#include "caffe/layers/settings.hpp"
#include "support/catch.hpp"

namespace learner {
namespace {

std::vector<float> draw(const std::string& settings, const Shape& shape) {
  caffe::FillerParameter filler;
  caffe::parse_prototxt(settings, "filler", filler);
  return ops::draw_values(caffe::read_filler(filler, shape), shape, Random(3));
}

TEST_CASE("fillers have Caffe's mean and variance", "[layers]") {
  // The fan in is 200 and the fan out 800.
  const auto [settings, mean, variance] = GENERATE(table<std::string, double, double>({
      {"value: 0.5", 0.5, 0},
      {"type: 'uniform' min: -1 max: 5", 2, 3},
      {"type: 'gaussian' mean: 1 std: 2", 1, 4},
      {"type: 'gaussian' sparse: 50", 0, 0.25},
      {"type: 'xavier'", 0, 1.0 / 200},
      {"type: 'xavier' variance_norm: FAN_OUT", 0, 1.0 / 800},
      {"type: 'msra'", 0, 2.0 / 200},
      {"type: 'msra' variance_norm: AVERAGE", 0, 2.0 / 500},
  }));
  CAPTURE(settings);
  const std::vector<float> values = draw(settings, {200, 50, 2, 2});
  double sum = 0;
  double squares = 0;
  for (const float value : values) {
    sum += value;
    squares += (value - mean) * (value - mean);
  }
  CHECK(sum / 40000 == Approx(mean).margin(0.02 * std::sqrt(variance)));
  CHECK(squares / 40000 == Approx(variance).epsilon(0.05));
}

TEST_CASE("positive_unitball makes each output's weights sum to one", "[layers]") {
  const std::vector<float> values = draw("type: 'positive_unitball'", {2, 3, 2});
  CHECK(std::ranges::min(values) > 0);
  CHECK(std::accumulate(values.begin(), values.begin() + 6, 0.0) == Approx(1));
  CHECK(std::accumulate(values.begin() + 6, values.end(), 0.0) == Approx(1));
}

TEST_CASE("bilinear gives each channel a tent", "[layers]") {
  const std::vector<float> values = draw("type: 'bilinear'", {2, 1, 4, 4});
  CHECK(std::vector(values.begin() + 20, values.begin() + 24) ==
        std::vector<float>{0.1875, 0.5625, 0.5625, 0.1875});
  CHECK(draw("type: 'bilinear'", {1, 1, 3, 3}) ==
        std::vector<float>{0.25, 0.5, 0.25, 0.5, 1, 0.5, 0.25, 0.5, 0.25});
}

}  // namespace
}  // namespace learner
