#include <random>

#include "base/shape.hpp"
#include "support/catch.hpp"

namespace learner::testing {
namespace {

TEST_CASE("a Divisor divides exactly, up to the limit of a blob", "[base]") {
  std::mt19937 random(1);
  std::vector<Index> divisors{1, 2, 3, 7, 64, 65535, 65537, (1 << 30) + 1, kMaxElements};
  for (int i = 0; i < 500; ++i) divisors.push_back(1 + (random() % kMaxElements >> i % 31));
  Index wrong = 0;
  for (const Index divisor : divisors) {
    const Divisor by(divisor);
    const Index last_multiple = kMaxElements / divisor * divisor;
    for (const Index number :
         {Index{0}, divisor - 1, divisor, last_multiple - 1, last_multiple, kMaxElements}) {
      if (by.quotient(number) != number / divisor || by.remainder(number) != number % divisor)
        ++wrong;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace learner::testing
