#include "distributed/comm/watch.hpp"
#include "support/catch.hpp"

namespace learner {
namespace {

constexpr double kTimeout = 600;
constexpr auto kWorking = Activity::working;
constexpr auto kWaiting = Activity::waiting;
constexpr auto kStill = Activity::still;

// What `rank` concludes within the timeout and three seconds, if each rank keeps doing one thing.
std::string verdict(const std::vector<std::optional<Activity>>& ranks, int rank = 0) {
  distributed::Watch watch(rank, {"a", "a", "b", "c"});
  for (int beat = 0; beat < 4 * (kTimeout + 3); ++beat) {
    for (const int peer : watch.peers()) {
      if (const std::optional<Activity> heard = ranks[peer]) watch.hear(peer, *heard);
    }
    if (const auto reason = watch.advance(0.25, ranks[rank].value(), kTimeout)) {
      CHECK(beat >= 4 * kTimeout);
      return *reason;
    }
  }
  return "";
}

TEST_CASE("slow work is not a stall, and only rank 0 detects a lack of progress", "[comm]") {
  CHECK(verdict({kWaiting, kWaiting, kWorking, kWaiting}).empty());
  CHECK(verdict({kWorking, kWaiting, kWaiting, kStill}).empty());

  CHECK(verdict({kStill, kWaiting, kWaiting, kWaiting}, 2).empty());
}

TEST_CASE("a stall is blamed on the ranks that the others wait for", "[comm]") {
  using Catch::StartsWith;
  CHECK_THAT(verdict({kWaiting, kWaiting, kStill, kWaiting}),
             StartsWith("rank 2, host b has made no progress for 600"));
  CHECK_THAT(verdict({kStill, kWaiting, kWaiting, kStill}),
             StartsWith("rank 0, host a and rank 3, host c have made no"));
  CHECK_THAT(verdict({kStill, kStill, kStill, kStill}),
             Catch::Contains("host b and rank 3, host c have made no"));
  CHECK_THAT(verdict({kWaiting, kWaiting, kWaiting, kWaiting}),
             StartsWith("all ranks have waited"));
}

TEST_CASE("silence is blamed on the silent, unless the fault may be one's own link", "[comm]") {
  CHECK(verdict({kWaiting, kWaiting, {}, kWaiting}) ==
        "rank 2, host b has been silent for 600 seconds (--stall_timeout)");
  CHECK_THAT(verdict({kWaiting, kWaiting, {}, {}}),
             Catch::EndsWith("rank 0, host a is cut off from the network"));
  CHECK_THAT(verdict({{}, kWaiting, kWaiting, kWaiting}, 3),
             Catch::StartsWith("rank 0, host a has been silent"));
}

}  // namespace
}  // namespace learner
