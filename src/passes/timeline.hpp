#pragma once

#include <vector>

#include "passes/dataflow.hpp"

namespace learner {

// How backward gets a value of forward.
enum class Fate : std::uint8_t { kept, recomputed, offloaded };

// What runs when each value meets its fate, and how much of the arena is in use meanwhile. A value
// comes back just before backward first needs it, and then stays, so no task runs more than twice.
class Timeline {
 public:
  using Id = Dataflow::Id;

  struct Moment {
    Id task;
    bool is_repeat;
  };
  // The copies of an offloaded value come before these moments.
  struct Trip {
    Id value;
    Id leaves, returns;
  };

  explicit Timeline(const Dataflow& flow) : flow_(flow) {}

  // `fates` has an entry for each value. A search calls this often, so it reuses its memory.
  void play(const std::vector<Fate>& fates);

  // Spends what is left below `level` on time for the copies, so that compute need not wait.
  void make_time_for_copies(Index level, double bytes_per_second);

  const std::vector<Moment>& moments() const { return moments_; }
  const std::vector<Trip>& trips() const { return trips_; }
  // Whether a value that is not kept comes back at all.
  bool is_restored(Id value) const { return is_restored_[value] != 0; }

  Index peak_bytes() const;
  Index host_bytes() const;
  // Zero if the pass stays within `level`. It grows with how far and for how long it does not.
  double excess_over(Index level) const;

 private:
  // A value lives as up to three tensors: the first, a recomputed one and a fetched one.
  Id tensor_of(Id value, Fate origin) const { return 3 * value + static_cast<Id>(origin); }
  void restore(Id needed, const std::vector<Fate>& fates);
  void count_bytes(const std::vector<Fate>& fates);

  const Dataflow& flow_;
  std::vector<Moment> moments_;
  std::vector<Trip> trips_;
  std::vector<Index> live_bytes_;  // At each moment.
  std::vector<char> is_restored_, is_repeated_;
  std::vector<Id> first_use_, last_use_, wanted_;
};

}  // namespace learner
