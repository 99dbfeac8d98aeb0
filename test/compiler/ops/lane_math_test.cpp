#include "compiler/ops/lane_math.hpp"
#include "support/catch.hpp"

namespace learner::compiler::ops {
namespace {

using Four = Vector<float, 4>;

TEST_CASE("the vector exponential is within rounding over its whole range", "[ops]") {
  double worst = 0;
  for (int i = -8700; i <= 8800; ++i) {
    const float x = static_cast<float>(i) / 100;
    worst = std::max(worst, std::abs(exponential(splat<Four>(x))[2] / std::exp(double{x}) - 1));
  }
  CHECK(worst < 3e-7);
  const Four edges = exponential(Four{-1000, -INFINITY, 1000, NAN});
  CHECK(edges[0] == 0);
  CHECK(edges[1] == 0);
  CHECK(edges[2] == INFINITY);
  CHECK(std::isnan(edges[3]));
}

TEST_CASE("so is the vector power of two", "[ops]") {
  double worst = 0;
  for (int i = -12500; i <= 12700; ++i) {
    const float x = static_cast<float>(i) / 100;
    worst = std::max(worst, std::abs(power_of_two(splat<Four>(x))[2] / std::exp2(double{x}) - 1));
  }
  CHECK(worst < 3e-7);
  const Four edges = power_of_two(Four{-1000, NAN, 1000, 0});
  CHECK(edges[0] == FLT_MIN);
  CHECK(edges[1] == FLT_MIN);
  CHECK(edges[2] == INFINITY);
  CHECK(edges[3] == 1);
}

TEST_CASE("the vector logarithm is within rounding over its whole range", "[ops]") {
  double worst = 0;
  for (int i = -8700; i <= 8800; ++i) {
    const float x = std::exp(static_cast<float>(i) / 100);
    const double exact = std::log(double{x});
    if (i != 0) worst = std::max(worst, std::abs(logarithm(splat<Four>(x))[1] / exact - 1));
  }
  CHECK(worst < 3e-7);
  CHECK(logarithm(splat<Four>(1))[0] == 0);
}

}  // namespace
}  // namespace learner::compiler::ops
