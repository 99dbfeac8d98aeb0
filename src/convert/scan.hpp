#pragma once

#include "base/in_order.hpp"
#include "base/progress_meter.hpp"
#include "data/source.hpp"

namespace learner {

// Goes through all records on several threads, and shows its progress. `add(part, number)` adds a
// record to a copy of `empty`, and `take(part)` gets those in order. The parts do not depend on
// the threads, and so neither does any rounding.
template <class Part, class Add, class Take>
void scan_records(const Source& source, int threads, const Part& empty, const Add& add,
                  const Take& take) {
  constexpr Index kRecordsPerPart = 64;
  const Index size = source.size();
  ProgressMeter meter("Read", size, "records");
  const auto make = [&](Index index) {
    Part part = empty;
    const Index first = index * kRecordsPerPart;
    const Index end = std::min(size, first + kRecordsPerPart);
    for (Index number = first; number < end; ++number) source.prefetch(number);
    for (Index number = first; number < end; ++number) add(part, number);
    return part;
  };
  run_in_order(divide_up(size, kRecordsPerPart), threads, make, [&](Index index, Part&& part) {
    meter.reach(index * kRecordsPerPart);
    take(std::move(part));
  });
}

}  // namespace learner
