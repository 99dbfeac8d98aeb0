#include <atomic>
#include <numeric>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "support/catch.hpp"

namespace learner::testing {
namespace {

TEST_CASE("results arrive in order, and only a few wait", "[base]") {
  const int threads = GENERATE(1, 3);
  std::atomic<Index> made = 0;
  Index most_ahead = 0;
  std::vector<Index> results;
  const auto make = [&](Index i) {
    ++made;
    return i;
  };
  run_in_order(2000, threads, make, [&](Index i, Index result) {
    most_ahead = std::max(most_ahead, made - i);
    results.push_back(result);
  });
  std::vector<Index> wanted(2000);
  std::iota(wanted.begin(), wanted.end(), 0);
  CHECK(results == wanted);
  CHECK(most_ahead <= 8 * threads + 1);
}

TEST_CASE("the first failure in order ends the work", "[base]") {
  Index taken = 0;
  const auto make = [](Index i) {
    if (i >= 7) fail("number {}", i);
    return i;
  };
  CHECK_THROWS_WITH(run_in_order(1000, 4, make, [&](Index, Index) { ++taken; }), "number 7");
  CHECK(taken == 7);
}

}  // namespace
}  // namespace learner::testing
