#include "base/cores.hpp"

#include <cmath>
#include "support/catch.hpp"

namespace learner {
namespace {

TEST_CASE("ranks that share cores divide them", "[base]") {
  const CoreSet six(0b111111);
  const CoreSet other_two(0b11000000);
  CHECK(core_share(six, {six}, INFINITY) == 6);
  CHECK(core_share(six, {six, six, six}, INFINITY) == 2);
  CHECK(core_share(six, {six, other_two}, INFINITY) == 6);
  CHECK(core_share(other_two, std::vector(8, other_two), INFINITY) == 1);
  CHECK(core_share(six, {six, six}, 4) == 2);
}

}  // namespace
}  // namespace learner
