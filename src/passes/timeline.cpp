#include "passes/timeline.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace learner {
namespace {

constexpr Dataflow::Id kNever = UINT32_MAX;
// A link is often shared with another GPU, or older than the typical one.
constexpr double kCopyAllowance = 2;

}  // namespace

void Timeline::play(const std::vector<Fate>& fates) {
  moments_.clear();
  trips_.clear();
  is_restored_.assign(flow_.values.size(), 0);
  is_repeated_.assign(flow_.turn, 0);
  for (Id task = 0; task < flow_.tasks.size(); ++task) {
    if (task >= flow_.turn) {
      for (const Id read : flow_.tasks[task].reads) {
        if (fates[read] != Fate::kept && !is_restored(read)) restore(read, fates);
      }
    }
    moments_.push_back({task, false});
  }
  count_bytes(fates);
}

// Depth first, and without recursion, because a chain may be as long as the net.
void Timeline::restore(Id needed, const std::vector<Fate>& fates) {
  const auto is_missing = [&](Id value) {
    return fates[value] != Fate::kept && !is_restored(value);
  };
  wanted_.assign(1, needed);
  while (!wanted_.empty()) {
    const Id id = wanted_.back();
    const Dataflow::Value& value = flow_.values[id];
    const auto writer =
        std::ranges::find_if(value.writers, [&](Id task) { return !is_repeated_[task]; });
    if (fates[id] == Fate::offloaded || writer == value.writers.end()) {
      if (fates[id] == Fate::offloaded)
        trips_.push_back({id, value.last_forward_use + 1, static_cast<Id>(moments_.size())});
      is_restored_[id] = 1;
      wanted_.pop_back();
      continue;
    }
    const Dataflow::Ids& reads = flow_.tasks[*writer].reads;
    if (const auto missing = std::ranges::find_if(reads, is_missing); missing != reads.end()) {
      wanted_.push_back(*missing);
    } else {
      is_repeated_[*writer] = 1;
      moments_.push_back({*writer, true});
    }
  }
}

void Timeline::count_bytes(const std::vector<Fate>& fates) {
  first_use_.assign(3 * flow_.values.size(), kNever);
  last_use_.assign(3 * flow_.values.size(), 0);
  const auto tensor_read = [&](Id value, Id moment) {
    return tensor_of(value, moment < flow_.turn ? Fate::kept : fates[value]);
  };
  for (Id now = 0; now < moments_.size(); ++now) {
    const Dataflow::Task& task = flow_.tasks[moments_[now].task];
    for (const Id read : task.reads) last_use_[tensor_read(read, now)] = now;
    for (const Id written : task.writes) {
      const Id tensor = tensor_of(written, moments_[now].is_repeat ? Fate::recomputed : Fate::kept);
      first_use_[tensor] = std::min(first_use_[tensor], now);
      last_use_[tensor] = now;
    }
  }
  for (const Trip& trip : trips_) first_use_[tensor_of(trip.value, Fate::offloaded)] = trip.returns;

  // First the changes from one moment to the next.
  live_bytes_.assign(moments_.size() + 1, 0);
  const auto occupy = [&](Id first, Id last, Index bytes) {
    live_bytes_[first] += bytes;
    live_bytes_[last + 1] -= bytes;
  };
  for (Id tensor = 0; tensor < first_use_.size(); ++tensor) {
    if (first_use_[tensor] != kNever)
      occupy(first_use_[tensor], last_use_[tensor], flow_.values[tensor / 3].bytes);
  }
  for (Id now = 0; now < moments_.size(); ++now) {
    const Dataflow::Task& task = flow_.tasks[moments_[now].task];
    const auto ends_here = [&](Id value) {
      const bool leaves = now < flow_.turn && fates[value] == Fate::offloaded && is_restored(value);
      return last_use_[tensor_read(value, now)] == now && !leaves;
    };
    const bool is_in_place = std::ranges::any_of(task.replaceable, ends_here);
    occupy(now, now, task.scratch_bytes - (is_in_place ? flow_.values[task.writes[0]].bytes : 0));
  }
  live_bytes_.pop_back();
  std::partial_sum(live_bytes_.begin(), live_bytes_.end(), live_bytes_.begin());
}

// A stream starts a copy to the host as soon as the value is written, so the copy's place in the
// plan only says when its memory may be used again.
void Timeline::make_time_for_copies(Index level, double bytes_per_second) {
  std::vector<double> starts{0};  // Of each moment, if nothing waits.
  for (const Moment& moment : moments_)
    starts.push_back(starts.back() + flow_.tasks[moment.task].seconds);
  const auto seconds_of = [&](const Trip& trip) {
    return kCopyAllowance * static_cast<double>(flow_.values[trip.value].bytes) / bytes_per_second;
  };
  const auto takes_room = [&](const Trip& trip, Id moment) {
    const Index bytes = live_bytes_[moment] + flow_.values[trip.value].bytes;
    if (trip.leaves == trip.returns || bytes > level) return false;
    live_bytes_[moment] = bytes;
    return true;
  };

  double link_time = starts.back();
  for (std::size_t i = trips_.size(); i-- > 0;) {
    Trip& trip = trips_[i];
    link_time = std::min(link_time, starts[trip.returns]) - seconds_of(trip);
    while (trip.returns > flow_.turn && starts[trip.returns] > link_time &&
           takes_room(trip, trip.returns - 1))
      --trip.returns;
  }

  std::vector<Trip*> leaving(trips_.size());
  std::ranges::transform(trips_, leaving.begin(), [](Trip& trip) { return &trip; });
  std::ranges::stable_sort(leaving, {}, &Trip::leaves);
  link_time = 0;
  for (Trip* trip : leaving) {
    const double written = starts[flow_.values[trip->value].writers.back() + 1];
    link_time = std::max(link_time, written) + seconds_of(*trip);
    while (starts[trip->leaves] < link_time && takes_room(*trip, trip->leaves)) ++trip->leaves;
  }
}

Index Timeline::peak_bytes() const { return std::ranges::max(live_bytes_); }

Index Timeline::host_bytes() const {
  Index bytes = 0;
  for (const Trip& trip : trips_) bytes += flow_.values[trip.value].bytes;
  return bytes;
}

// Repeats count with the task that they are for, so that their number alone changes nothing.
double Timeline::excess_over(Index level) const {
  double sum = 0;
  Index most = 0;
  for (std::size_t now = 0; now < moments_.size(); ++now) {
    most = std::max(most, live_bytes_[now] - level);
    if (moments_[now].is_repeat) continue;
    const auto over = static_cast<double>(std::exchange(most, 0));
    sum += over * over;
  }
  return sum;
}

}  // namespace learner
