#include "data/time_order.hpp"

#include <algorithm>
#include <numeric>

namespace learner {
namespace {

template <class Iterator>
std::size_t rising_count(const Iterator& begin, const Iterator& end, bool has_clock) {
  constexpr double kHour = 3600;
  for (Iterator run = begin;;) {
    const Iterator fall = std::is_sorted_until(run, end);
    const bool repeats_hour = has_clock && fall != end && *(fall - 1) - *fall < kHour &&
                              std::binary_search(run, fall, *fall);
    if (!repeats_hour) return fall - begin;
    run = fall;
  }
}

bool rises(const RowTimes& times) {
  return rising_count(times.values.begin(), times.values.end(), times.has_clock) ==
         times.values.size();
}

bool falls(const RowTimes& times) {
  return rising_count(times.values.rbegin(), times.values.rend(), times.has_clock) ==
         times.values.size();
}

}  // namespace

std::size_t RowTimes::first_out_of_order() const {
  if (falls(*this)) return values.size();
  return std::max<std::size_t>(
      rising_count(values.begin(), values.end(), has_clock),
      std::ranges::is_sorted_until(values, std::greater()) - values.begin());
}

std::vector<std::size_t> RowTimes::order() const {
  std::vector<std::size_t> rows(values.size());
  std::iota(rows.begin(), rows.end(), 0);
  if (rises(*this)) return rows;
  if (falls(*this)) return {rows.rbegin(), rows.rend()};
  std::ranges::stable_sort(rows, {}, [&](std::size_t row) { return values[row]; });
  return rows;
}

}  // namespace learner
