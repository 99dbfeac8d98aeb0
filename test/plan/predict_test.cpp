#include "plan/predict.hpp"

#include "support/catch.hpp"

#include "cuda/cuda.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

Prediction resnet_on(const std::string& grid, bool by_dimension, std::vector<double> speeds,
                     double latency = 0) {
  const ShippedModel& resnet = shipped_models()[2];
  const Spread spread =
      spread_over(grid, {.by_dimension = by_dimension, .factors = FactorUse::never});
  return predict(resnet.compile(cuda::target(), 32, spread)->nets.front().program,
                 resnet.compile(cuda::target(), 32)->nets.front().program, 1,
                 {std::move(speeds), latency}, cuda::target().speeds);
}

constexpr double kGradientBytes = 102.5e6;

TEST_CASE("links that keep up with backward cost almost nothing", "[plan]") {
  const Prediction prediction = resnet_on("1x2", GENERATE(false, true), {2 * kGradientBytes});
  CHECK(prediction.exchange_seconds == Approx(0.5).epsilon(0.01));
  CHECK(prediction.efficiency > 0.97);
  CHECK(prediction.efficiency < 1);
}

TEST_CASE("slow links add their time to that of the forward pass", "[plan]") {
  const Prediction prediction = resnet_on("1x2", true, {kGradientBytes / 10});
  CHECK(prediction.step_seconds - prediction.exchange_seconds == Approx(0.35).margin(0.08));
  CHECK(prediction.efficiency == Approx(1 / prediction.step_seconds));
}

TEST_CASE("the dimensions' times add up, and a ring goes at the pace of its busiest link",
          "[plan]") {
  const std::vector speeds{100 * kGradientBytes, 10 * kGradientBytes, kGradientBytes};
  CHECK(resnet_on("4x16x4", false, speeds).exchange_seconds == Approx(0.2).epsilon(0.02));
  CHECK(resnet_on("4x16x4", false, {speeds[0], speeds[1], kGradientBytes / 16}).exchange_seconds ==
        Approx(2).epsilon(0.02));
  CHECK(resnet_on("4x16x4", true, speeds).exchange_seconds ==
        Approx(0.015 + 0.1875 + 0.09375).epsilon(0.02));
  CHECK(resnet_on("4x16x4", true, speeds, 0.01).exchange_seconds > 0.8);
}

}  // namespace
}  // namespace learner::testing
