#include <map>
#include <numeric>

#include "data/loader/order.hpp"
#include "support/catch.hpp"

namespace learner::testing {
namespace {

TEST_CASE("each epoch of a shuffle has every record once, in a new order", "[data]") {
  const auto groups =
      GENERATE(std::vector<Index>{20}, std::vector<Index>{1025}, std::vector<Index>{7, 0, 30, 1});
  const Index size = std::accumulate(groups.begin(), groups.end(), Index{0});
  const Order order(groups, Random(3));
  std::vector<Index> stored(size);
  std::iota(stored.begin(), stored.end(), 0);
  const std::vector<Index> first = order.records(0, size);
  const std::vector<Index> second = order.records(size, size);
  CHECK(std::ranges::is_permutation(first, stored));
  CHECK(std::ranges::is_permutation(second, stored));
  CHECK((first != stored && second != first));
  CHECK(first != Order(groups, Random(4)).records(0, size));

  const std::vector<Index> across = order.records(size - 5, 9);
  for (Index i = 0; i < 9; ++i) CHECK(across[i] == (i < 5 ? first[size - 5 + i] : second[i - 5]));
}

TEST_CASE("all orders of a few records are as likely", "[data]") {
  const Order order({4}, Random(1));
  std::map<std::vector<Index>, int> counts;
  for (Index epoch = 0; epoch < 12000; ++epoch) ++counts[order.records(4 * epoch, 4)];
  CHECK(counts.size() == 24);
  for (const auto& [records, count] : counts) CHECK(count == Approx(500).margin(90));
}

TEST_CASE("without a shuffle, records come as stored, after those that are skipped", "[data]") {
  CHECK(Order({2, 3}, {}, 3).records(1, 4) == std::vector<Index>{4, 0, 1, 2});
}

}  // namespace
}  // namespace learner::testing
