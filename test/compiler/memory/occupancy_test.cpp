#include <algorithm>
#include <random>
#include <vector>

#include "compiler/memory/occupancy.hpp"
#include "support/catch.hpp"

namespace learner::testing {
namespace {

TEST_CASE("a buffer gets the tightest gap that is free for all its life", "[plan]") {
  constexpr std::size_t kBytes = 1024;
  const std::size_t steps = GENERATE(1, 2, 7, 64, 100);
  std::mt19937 random(steps);
  Occupancy occupancy(steps);
  std::vector<std::vector<bool>> is_taken(kBytes, std::vector<bool>(steps));
  for (int buffer = 0; buffer < 120; ++buffer) {
    const std::size_t first = random() % steps;
    const std::size_t last =
        std::min<std::size_t>(steps - 1, first + random() % (buffer % 4 == 0 ? steps : 4));
    const std::size_t bytes = 1 + random() % 8;

    std::size_t best = 0;
    std::size_t best_gap = SIZE_MAX;
    std::size_t free_from = 0;
    for (std::size_t byte = 0; byte < kBytes; ++byte) {
      bool is_free = true;
      for (std::size_t step = first; step <= last; ++step)
        is_free = is_free && !is_taken[byte][step];
      if (is_free) continue;
      if (const std::size_t gap = byte - free_from; gap >= bytes && gap < best_gap) {
        best = free_from;
        best_gap = gap;
      }
      free_from = byte + 1;
    }
    if (best_gap == SIZE_MAX) best = free_from;
    REQUIRE(occupancy.best_fit({first, last}, bytes) == best);

    occupancy.take({first, last}, best, bytes);
    for (std::size_t byte = best; byte < best + bytes; ++byte) {
      for (std::size_t step = first; step <= last; ++step) is_taken.at(byte)[step] = true;
    }
  }
}

}  // namespace

}  // namespace learner::testing
