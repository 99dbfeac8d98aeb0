#include "compiler/plan/traffic.hpp"
#include "backend/cuda/cuda.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

ScalingEstimate resnet_on(const std::string& grid, bool is_hierarchical, std::vector<double> speeds,
                          double latency = 0) {
  const ShippedModel& resnet = shipped_models()[2];
  const DataParallelConfig parallel =
      parallel_over(grid, {.is_hierarchical = is_hierarchical, .factors = FactorUse::never});
  return estimate_scaling(resnet.compile(cuda::target(), 32, parallel)->nets.front().program,
                          resnet.compile(cuda::target(), 32)->nets.front().program, 1,
                          {std::move(speeds), latency}, cuda::target().speeds);
}

constexpr double kGradientBytes = 102.5e6;

TEST_CASE("links that keep up with backward cost almost nothing", "[plan]") {
  const ScalingEstimate scaling = resnet_on("1x2", GENERATE(false, true), {2 * kGradientBytes});
  CHECK(scaling.exchange_seconds == Approx(0.5).epsilon(0.01));
  CHECK(scaling.efficiency > 0.97);
  CHECK(scaling.efficiency < 1);
}

TEST_CASE("slow links add their time to that of the forward pass", "[plan]") {
  const ScalingEstimate scaling = resnet_on("1x2", true, {kGradientBytes / 10});
  CHECK(scaling.step_seconds - scaling.exchange_seconds == Approx(0.35).margin(0.08));
  CHECK(scaling.efficiency == Approx(1 / scaling.step_seconds));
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
