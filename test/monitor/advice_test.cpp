#include "monitor/advice.hpp"
#include "support/catch.hpp"

namespace learner {

using monitor::JobLayout;
using monitor::RankLoad;

namespace {

using Catch::Contains;

// Each rank has two cores of its own, out of `cores` on its host.
JobLayout layout(const std::vector<std::string>& hosts, int cores = 2) {
  JobLayout made;
  std::map<std::string, int> placed;
  for (const std::string& host : hosts) {
    distributed::RankPlacement placement{
        .host = host, .processors = "", .device = "", .threads = 2};
    placement.allowed = ProcessorSet(3) << 2 * static_cast<std::size_t>(placed[host]++);
    placement.offered = (1U << cores) - 1;
    made.placements.push_back(placement);
  }
  return made;
}

RankLoad busy(double data, double compute, double communication) {
  return {.times = {data, compute, communication}, .processor = 2 * (data + compute)};
}

std::string advice_on(const std::vector<RankLoad>& ranks, const JobLayout& job) {
  return monitor::diagnose(ranks, job).value_or(monitor::Advice{}).text;
}

TEST_CASE("advice names the cause, and not what follows from it", "[monitor]") {
  const JobLayout apart = layout({"a", "b", "c"});
  const RankLoad healthy = busy(0.001, 0.1, 0.02);
  CHECK(advice_on({healthy, healthy, healthy}, apart).empty());

  const RankLoad waiting = busy(0, 0.1, 0.15);
  CHECK_THAT(advice_on({waiting, busy(0.15, 0.1, 0), waiting}, apart),
             Catch::StartsWith("Rank 1 (host b) waits for data 60% of the time; decoding"));
  CHECK_THAT(advice_on({waiting, waiting, busy(0, 0.25, 0)}, apart),
             Catch::StartsWith("Rank 2 (host c) is slow: it computes 2.5 times as long"));
  CHECK_THAT(advice_on({waiting, waiting, waiting}, apart),
             Contains("communication 60%") && Contains("--compress bf16"));
  CHECK_THAT(advice_on({waiting, waiting}, layout({"a", "a"}, 4)),
             Contains("larger batch") && !Contains("network"));

  const RankLoad starved{.times = {0, 0.25, 0}, .queued = 0.12, .processor = 0.25};
  CHECK_THAT(advice_on({waiting, starved, waiting}, apart), Contains("other programs use its"));
  CHECK_THAT(advice_on({starved}, layout({"a"})), Contains("waits for a core 48%"));
}

TEST_CASE("advice on input and cores depends on how the ranks are bound", "[monitor]") {
  const RankLoad hungry = busy(0.061, 0.039, 0);
  CHECK(advice_on({hungry, hungry}, layout({"a", "a"}, 16)) ==
        "Ranks wait for data 61% of the time; mpirun bound each to 2 cores of the host's 16: use "
        "--bind-to none, or `learner launch`");
  CHECK_THAT(advice_on({{.times = hungry.times, .processor = 0.04}}, layout({"a"}, 16)),
             Contains("the disk is slow"));
  JobLayout launched = layout({"a", "a"}, 16);
  launched.is_launched = true;
  CHECK_THAT(advice_on({hungry, hungry}, launched), Contains("decoding is too slow"));
  JobLayout crowded = layout({"a"});
  crowded.placements.front().threads = 8;
  CHECK_THAT(advice_on({busy(0, 1, 0)}, crowded),
             Contains("8 compute threads run on 2 cores; omit --threads"));
}

TEST_CASE("an adviser ignores a hiccup, and does not nag", "[monitor]") {
  monitor::Adviser adviser(layout({"a"}));
  const auto after_a_second = [&](double data) {
    return adviser.consider({busy(data, 0.11 - data, 0)}, 10);
  };
  for (const double data : {0.0, 0.09, 0.0, 0.0}) CHECK(after_a_second(data).empty());
  CHECK(adviser.conclude().empty());
  int times = 0;
  for (int second = 0; second < 2000; ++second) times += after_a_second(0.09).empty() ? 0 : 1;
  CHECK(times == 2);

  monitor::Adviser uneven(layout({"a", "b"}));
  int seconds = 1;
  while (seconds < 99 && uneven.consider({busy(0, 0.16, 0), busy(0, 0.1, 0.06)}, 7).empty())
    ++seconds;
  CHECK(seconds == 18);

  monitor::Adviser brief(layout({"a"}));
  CHECK(brief.consider({busy(0.09, 0.02, 0)}, 10).empty());
  CHECK_THAT(brief.conclude(), Contains("waits for data 82%"));
}

}  // namespace
}  // namespace learner
