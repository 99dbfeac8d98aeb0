#include "distributed/comm/watch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace learner::distributed {
namespace {

// The ranks report one after another, so that the first report stops the others.
constexpr double kTurnSeconds = 0.5;
constexpr int kMostTurns = 5;
// A rank that waits for its data, or is silent, gets a better message, which must come first.
constexpr double kStillnessDelaySeconds = 1.5;

}  // namespace

Watch::Watch(int rank, std::vector<std::string> hosts, bool may_idle)
    : rank_(rank), hosts_(std::move(hosts)), may_idle_(may_idle) {
  if (rank != 0) peers_[0] = {};
  for (int peer = 1; rank == 0 && peer < std::ssize(hosts_); ++peer) peers_[peer] = {};
}

std::vector<int> Watch::peers() const {
  std::vector<int> ranks;
  ranks.reserve(peers_.size());
  for (const auto& [rank, peer] : peers_) ranks.push_back(rank);
  return ranks;
}

void Watch::hear(int peer, Activity activity) {
  peers_[peer] = {.silence = 0, .activity = activity};
  if (activity == Activity::working) stillness_ = 0;
}

std::optional<std::string> Watch::advance(double seconds, Activity own, double timeout) {
  for (auto& [rank, peer] : peers_) peer.silence += seconds;
  const auto waits = [](const auto& peer) { return peer.second.activity == Activity::waiting; };
  const bool is_idle = may_idle_ && own != Activity::waiting && std::ranges::none_of(peers_, waits);
  stillness_ = own == Activity::working || is_idle ? 0 : stillness_ + seconds;
  const std::optional<std::string> reason = blame_silence(timeout);
  return reason || rank_ != 0 ? reason : blame_stillness(own, timeout);
}

bool Watch::spans_hosts() const {
  return std::ranges::count(hosts_, hosts_.front()) < std::ssize(hosts_);
}

std::string Watch::describe(int rank) const {
  return fmt::format("rank {}, host {}", rank, hosts_[rank]);
}

std::string Watch::describe(const std::vector<int>& ranks) const {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(describe(rank));
  return join_first(names, " and ") + (ranks.size() == 1 ? " has" : " have");
}

std::optional<std::string> Watch::blame_silence(double timeout) const {
  std::vector<int> silent;
  double longest = 0;
  bool hears_other_host = false;
  bool misses_other_host = false;
  for (const auto& [rank, peer] : peers_) {
    longest = std::max(longest, peer.silence);
    // Ranks that stopped together were not last heard at quite the same time.
    const bool is_silent = peer.silence > timeout - kTurnSeconds / 2;
    if (is_silent) silent.push_back(rank);
    if (hosts_[rank] != hosts_[rank_]) (is_silent ? misses_other_host : hears_other_host) = true;
  }
  if (longest <= timeout + kTurnSeconds * std::min(1 + rank_, kMostTurns)) return std::nullopt;
  std::string reason =
      fmt::format("{} been silent for {:g} seconds (--stall_timeout)", describe(silent), timeout);
  if (misses_other_host && !hears_other_host)
    reason += fmt::format(", or else {} is cut off from the network", describe(rank_));
  return reason;
}

std::optional<std::string> Watch::blame_stillness(Activity own, double timeout) const {
  if (stillness_ <= timeout + kStillnessDelaySeconds) return std::nullopt;
  std::vector<int> still;
  if (own == Activity::still) still.push_back(rank_);
  for (const auto& [rank, peer] : peers_) {
    if (peer.activity == Activity::still) still.push_back(rank);
  }

  if (still.empty()) {
    return fmt::format(
        "all ranks have waited for each other for {:g} seconds (--stall_timeout); a GPU hangs, or "
        "a network link that only the gradients use is down",
        timeout);
  }
  return fmt::format("{} made no progress for {:g} seconds (--stall_timeout)", describe(still),
                     timeout);
}

}  // namespace learner::distributed
