#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"

namespace learner::distributed {

// Decides from heartbeats whether a job has stalled, and which ranks are the cause. Rank 0 hears
// all ranks, and the others hear only rank 0.
class Watch {
 public:
  // `hosts` has each rank's host. With `may_idle`, the ranks may all do nothing for any time, as
  // they do while the library's caller runs its own code.
  Watch(int rank, std::vector<std::string> hosts, bool may_idle = false);

  // The running ranks that this rank exchanges heartbeats with.
  std::vector<int> peers() const;
  void hear(int peer, Activity activity);
  void forget(int peer) { peers_.erase(peer); }

  // Advances the clock. Returns the reason to end the job, if there is one.
  std::optional<std::string> advance(double seconds, Activity own, double timeout);

  bool spans_hosts() const;
  // "rank 2, host b".
  std::string describe(int rank) const;

 private:
  struct Peer {
    double silence = 0;
    Activity activity = Activity::working;
  };

  std::string describe(const std::vector<int>& ranks) const;
  std::optional<std::string> blame_silence(double timeout) const;
  std::optional<std::string> blame_stillness(Activity own, double timeout) const;

  const int rank_;
  const std::vector<std::string> hosts_;
  const bool may_idle_;
  std::map<int, Peer> peers_;
  double stillness_ = 0;  // Seconds since any rank made progress.
};

}  // namespace learner::distributed
