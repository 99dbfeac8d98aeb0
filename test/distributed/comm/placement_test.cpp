#include "distributed/comm/placement.hpp"
#include "support/catch.hpp"

namespace learner {
namespace {

using Lines = std::vector<std::string>;

TEST_CASE("the table of ranks points out shared and idle GPUs", "[monitor]") {
  const Lines on_a{"a0", "a1", "a2", "a3"};
  const std::vector<distributed::RankPlacement> placements{
      {"a", "0-3", "GPU 1", "a1", on_a},
      {"bigger", "0-3,8-11", "GPU 0", "b0", {"b0", "b1"}},
      {"a", "4-7", "GPU 1", "a1", on_a},
      {"bigger", "4-7", "GPU 0", "b1", {"b1"}}};
  CHECK(distributed::placement_table(placements)[0] == " rank  host    cores     device");
  CHECK(distributed::placement_table(placements)[3] == "    2  a       4-7       GPU 1");
  CHECK(distributed::shared_gpus(placements) == Lines{"ranks 0 and 2 share one GPU of host a"});
  REQUIRE(distributed::idle_gpus(placements).size() == 1);
  CHECK_THAT(distributed::idle_gpus(placements)[0],
             Catch::StartsWith("Host a leaves 3 visible GPUs idle (0,2-3)"));
}

TEST_CASE("ranks on CPUs share no GPU", "[monitor]") {
  const std::vector<distributed::RankPlacement> placements(2, {"a", "0", "CPU"});
  CHECK(distributed::shared_gpus(placements).empty());
  CHECK(distributed::idle_gpus(placements).empty());
}

}  // namespace
}  // namespace learner
