#pragma once

// Where the time of a step goes, and advice for when too little of it goes into compute.

#include <map>
#include <optional>

#include "distributed/comm/placement.hpp"
#include "monitor/records.hpp"

namespace learner::monitor {

// One rank's means over some steps, in seconds.
struct RankLoad {
  StepTimes times;
  double queued = 0;     // The time in which its main thread was runnable, but had no processor.
  double processor = 0;  // The CPU time of all its threads.
};

// "Step time 3.1 ms: data 1%, compute 80%, communication 19%; slowest rank 1 (...)".
std::string time_split_line(const std::vector<RankLoad>& ranks);

struct Advice {
  enum class Kind { crowded_cores, slow_input, slow_rank, busy_host, slow_exchange };
  Kind kind;
  std::string text;
  std::size_t rank = 0;    // The slow rank.
  bool is_slight = false;  // Ordinary noise can look like this for a few seconds.
};

struct JobLayout {
  std::vector<distributed::RankPlacement> placements;
  bool compresses = false;
  // Started by `learner launch`, which leaves cores unused only on purpose.
  bool is_launched = false;
};

// Finds the one cause that explains the most. For example, a slow rank also makes the others wait
// in the exchange.
std::optional<Advice> diagnose(const std::vector<RankLoad>& ranks, const JobLayout& layout);

// Gives advice only about lasting problems, and repeats it rarely.
class Adviser {
 public:
  explicit Adviser(JobLayout layout) : layout_(std::move(layout)) {}

  // Adds more steps, and returns any advice. Usually there is none.
  std::string consider(const std::vector<RankLoad>& ranks, Index steps);
  // Returns advice for a whole run that was too short for `consider` to give any.
  std::string conclude() const;

 private:
  struct Interval {
    void add(const std::vector<RankLoad>& more, Index more_steps);
    double seconds() const;

    std::vector<RankLoad> ranks;
    Index steps = 0;
  };

  std::string say(const std::optional<Advice>& advice);

  const JobLayout layout_;
  Interval all_, long_, short_;
  std::optional<Advice> suspected_;  // From the last short interval.
  std::map<Advice::Kind, double> said_at_;
};

}  // namespace learner::monitor
