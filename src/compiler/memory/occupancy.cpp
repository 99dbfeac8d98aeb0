#include "compiler/memory/occupancy.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

namespace learner::compiler {

Occupancy::Occupancy(std::size_t steps)
    : all_steps_{0, std::bit_ceil(steps) - 1}, nodes_(2 * std::bit_ceil(steps)) {}

template <class Visit>
void Occupancy::descend(std::size_t node, Lifetime steps, Lifetime lifetime,
                        const Visit& visit) const {
  if (steps.last < lifetime.first || lifetime.last < steps.first) return;
  const bool is_covered = lifetime.first <= steps.first && steps.last <= lifetime.last;
  visit(node, is_covered);
  if (is_covered) return;
  const std::size_t middle = (steps.first + steps.last) / 2;
  descend(2 * node, {steps.first, middle}, lifetime, visit);
  descend(2 * node + 1, {middle + 1, steps.last}, lifetime, visit);
}

void Occupancy::add(Ranges& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  const auto after = std::ranges::upper_bound(ranges, range.end, {}, &Range::begin);
  if (first == after) {
    ranges.insert(first, range);
    return;
  }
  *first = {std::min(first->begin, range.begin), std::max((after - 1)->end, range.end)};
  ranges.erase(first + 1, after);
}

std::size_t Occupancy::best_fit(Lifetime lifetime, std::size_t bytes) const {
  Ranges taken;
  descend(1, all_steps_, lifetime, [&](std::size_t node, bool is_covered) {
    const Ranges& ranges = is_covered ? nodes_[node].sometime : nodes_[node].throughout;
    taken.insert(taken.end(), ranges.begin(), ranges.end());
  });
  std::ranges::sort(taken, {}, &Range::begin);

  std::optional<std::size_t> best;
  std::size_t best_gap = SIZE_MAX;
  std::size_t free_from = 0;
  for (const Range& range : taken) {
    if (range.begin >= free_from + bytes && range.begin - free_from < best_gap) {
      best = free_from;
      best_gap = range.begin - free_from;
    }
    free_from = std::max(free_from, range.end);
  }
  return best.value_or(free_from);
}

void Occupancy::take(Lifetime lifetime, std::size_t offset, std::size_t bytes) {
  descend(1, all_steps_, lifetime, [&](std::size_t node, bool is_covered) {
    add(nodes_[node].sometime, {offset, offset + bytes});
    if (is_covered) add(nodes_[node].throughout, {offset, offset + bytes});
  });
}

}  // namespace learner::compiler
