#pragma once

// Where the time of a step goes, and what to do if it is not into compute.

#include <map>
#include <optional>

#include "distributed/comm/placement.hpp"
#include "monitor/records.hpp"

namespace learner::monitor {

// One rank's means over some steps, in seconds.
struct RankLoad {
  StepTimes times;
  double queued = 0;     // In which its main thread could run, but had no processor.
  double processor = 0;  // That all its threads used.
};

// "Step time 3.1 ms: data 1%, compute 80%, communication 19%; the slowest rank is 1".
std::string time_split_line(const std::vector<RankLoad>& ranks);

struct Advice {
  enum class Kind { crowded_cores, slow_input, slow_rank, busy_host, slow_exchange };
  Kind kind;
  std::string text;
  std::size_t rank = 0;    // A slow one.
  bool is_slight = false;  // Ordinary noise can look like it for some seconds.
};

struct JobLayout {
  std::vector<distributed::RankPlacement> placements;
  bool compresses = false;
  bool is_launched = false;  // By `learner launch`, which leaves cores unused only on purpose.
};

// The one cause that explains most. A slow rank, for one, also keeps the others in the exchange.
std::optional<Advice> diagnose(const std::vector<RankLoad>& ranks, const JobLayout& layout);

// Speaks of what lasts, and then seldom.
class Adviser {
 public:
  explicit Adviser(JobLayout layout) : layout_(std::move(layout)) {}

  // Takes in more steps. Most often it has nothing to say.
  std::string consider(const std::vector<RankLoad>& ranks, Index steps);
  // Judges a run that was too short for that, as a whole.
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
  std::optional<Advice> suspected_;  // In the last short spell.
  std::map<Advice::Kind, double> said_at_;
};

}  // namespace learner::monitor
