#include "train/step_clock.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/cores.hpp"

namespace learner {

StepClock::Reading StepClock::read() const {
  const TimeLedger ledger = device_.time_ledger();
  return {.wall = watch_.seconds(),
          .compute = 1e-9 * static_cast<double>(ledger.compute),
          .exchange = 1e-9 * static_cast<double>(ledger.exchange),
          .loading = runner_.seconds_waited_for_batches(),
          .queued = seconds_queued_for_processor(),
          .processor = static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
}

void StepClock::count_step() {
  if (!since_) since_ = read();
  ++steps_;
}

void StepClock::pause() {
  if (!since_) return;
  const Reading now = read();
  for (const auto part : {&Reading::wall, &Reading::compute, &Reading::exchange, &Reading::loading,
                          &Reading::queued, &Reading::processor})
    sum_.*part += now.*part - *since_.*part;
  since_.reset();
}

RankLoad StepClock::take() {
  pause();
  const Reading sum = std::exchange(sum_, {});
  const auto steps = static_cast<double>(std::max<Index>(std::exchange(steps_, 0), 1));
  // The host of a GPU also waits for batches while the GPU has work, which costs nothing.
  const double data = std::clamp(sum.wall - sum.compute - sum.exchange, 0.0, sum.loading);
  return {.times = {.data = data / steps,
                    .compute = std::max(sum.wall - data - sum.exchange, 0.0) / steps,
                    .communication = sum.exchange / steps},
          .queued = sum.queued / steps,
          .processor = sum.processor / steps};
}

}  // namespace learner
