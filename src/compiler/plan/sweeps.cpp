#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "compiler/plan/plan.hpp"

namespace learner::compiler {
namespace {

// With fewer, the threads could not share a sweep evenly.
constexpr Index kLeastRows = 32;

// Before placement, the tensors of the arena have no offsets.
bool share_bytes(const Access& some, const Access& other) {
  if (some.region != Region::arena) return some.overlaps(other);
  return some.tensor != TensorId::none && some.tensor == other.tensor;
}

class OpenSweep {
 public:
  OpenSweep(const Plan& plan, Step& first)
      : plan_(plan), first_(first), touched_(plan.accesses(first)) {
    const OpTraits traits = first.node.op->traits();
    rows_ = traits.by_rows.sums_columns || first.node.stream != StreamId::compute
                ? 0
                : traits.by_rows.rows;
    keeps_rows_ = traits.flops > 0;
  }

  bool take(Step& step) {
    const ByRows own = step.node.op->traits().by_rows;
    if (rows_ == 0 || own.rows == 0 || step.node.stream != StreamId::compute) return false;
    const Index rows = std::gcd(rows_, own.rows);
    if ((rows != rows_ && (keeps_rows_ || rows < kLeastRows)) ||
        (own.sums_columns && rows != own.rows))
      return false;
    const std::vector<Access> accesses = plan_.accesses(step);
    if (!can_follow(accesses)) return false;
    touched_.insert(touched_.end(), accesses.begin(), accesses.end());
    first_.sweep = {first_.sweep.steps + 1, rows_of(rows)};
    step.sweep.steps = 0;
    rows_ = own.sums_columns ? 0 : rows;
    return true;
  }

  // Joins the two, if this one only writes rows that the convolution of the next asks for.
  bool feed(const OpenSweep& next) {
    if (rows_ == 0 || keeps_rows_ || next.first_.node.stream != StreamId::compute) return false;
    std::size_t fed_bytes = 0;
    for (const Access& later : next.touched_) {
      for (const Access& earlier : touched_) {
        if (!share_bytes(earlier, later) || !(earlier.writes || later.writes)) continue;
        if (!later.is_fed || !earlier.is_by_rows || earlier.tensor != later.tensor) return false;
        fed_bytes = later.end - later.begin;
      }
    }
    // A pooling's input would have to live on beside the convolution's result.
    const bool holds_more = std::ranges::any_of(touched_, [=](const Access& access) {
      return !access.is_by_rows && access.end - access.begin > fed_bytes;
    });
    if (fed_bytes == 0 || holds_more || rows_ < kLeastRows) return false;
    const Sweep led = std::exchange(next.first_.sweep, {0});
    first_.sweep = {first_.sweep.steps + led.steps, led.rows, first_.sweep.steps, rows_of(rows_)};
    return true;
  }

 private:
  Sweep::Rows rows_of(Index count) const {
    std::size_t bytes = 0;
    for (const Access& access : touched_)
      bytes = std::max(bytes, access.is_by_rows ? access.end - access.begin : 0);
    return {count, divide_up(static_cast<Index>(bytes), count)};
  }

  // It must read some rows that the sweep has in the cache, and need no others.
  bool can_follow(const std::vector<Access>& accesses) const {
    bool reuses_rows = false;
    for (const Access& later : accesses) {
      for (const Access& earlier : touched_) {
        if (!share_bytes(earlier, later)) continue;
        const bool are_same_rows =
            earlier.is_by_rows && later.is_by_rows && earlier.tensor == later.tensor;
        if (!are_same_rows && (earlier.writes || later.writes)) return false;
        reuses_rows = reuses_rows || (are_same_rows && !later.writes);
      }
    }
    return reuses_rows;
  }

  const Plan& plan_;
  Step& first_;
  std::vector<Access> touched_;
  Index rows_;       // 0 once no step can follow.
  bool keeps_rows_;  // A convolution or a matmul reports its progress in its own rows.
};

}  // namespace

void form_sweeps(Plan& plan) {
  std::optional<OpenSweep> before;
  for (std::size_t position = 0; position < plan.steps.size();) {
    OpenSweep sweep(plan, plan.steps[position++]);
    while (position < plan.steps.size() && sweep.take(plan.steps[position])) ++position;
    if (before && before->feed(sweep)) {
      before.reset();
    } else {
      before.emplace(std::move(sweep));
    }
  }
}

}  // namespace learner::compiler
