#include "backend/cpu/sweep.hpp"

#include <algorithm>
#include <thread>

#include "backend/cpu/threads.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::backend::cpu {
namespace {

// Each op leaves this much of a tensor in the first cache for the next op.
constexpr Index kBytesAtOnce = Index{16} << 10;
constexpr Index kMostBlocks = 512;

}  // namespace

RowOps::RowOps(std::vector<BoundOp> ops, compiler::Sweep::Rows rows, const void* shared,
               InstructionSet instructions)
    : ops_(std::move(ops)),
      rows_(rows.count),
      row_bytes_(rows.bytes),
      rows_at_once_(round_up(divide_up(kBytesAtOnce, row_bytes_), kRowsSummedAtOnce)) {
  const auto note = [&](const compiler::Arguments::Operand& operand) {
    const auto* values = static_cast<const char*>(operand.data);
    if (values != nullptr && values != shared && operand.row_stride == 0 &&
        std::ranges::count(operands_, values, &Operand::values) == 0) {
      operands_.push_back({values, static_cast<Index>(operand.bytes) / rows_});
    }
  };
  for (const auto& [op, arguments] : ops_) {
    runs_.push_back(functor_table(instructions).find(*op));
    const compiler::OperandSet by_rows = op->traits().by_rows.operands;
    for (const std::size_t i : by_rows.inputs) note(arguments.inputs[i]);
    for (const std::size_t i : by_rows.outputs) note(arguments.outputs[i]);
  }
}

void RowOps::run_rows(Index first, Index end) const {
  const Portion portion{first, end, rows_};
  for (std::size_t i = 0; i < ops_.size(); ++i) runs_[i](*ops_[i].op, ops_[i].arguments, &portion);
}

void RowOps::look_ahead(Index first, Index end, Lookahead& ahead) const {
  for (const auto& [values, row_bytes] : operands_)
    ahead.add(values + first * row_bytes, (end - first) * row_bytes);
}

Feeders::Feeders(std::vector<BoundOp> ops, compiler::Sweep::Rows rows,
                 const compiler::Arguments::Operand& fed, InstructionSet instructions)
    : RowOps(std::move(ops), rows, fed.data, instructions),
      fed_(static_cast<const char*>(fed.data)),
      fed_row_bytes_(static_cast<Index>(fed.bytes) / rows_),
      blocks_(divide_up(rows_, rows_at_once_)) {}

std::pair<Index, Index> Feeders::rows_under(const void* first, Index bytes) const {
  const Index offset = static_cast<const char*>(first) - fed_;
  return {std::clamp<Index>(offset / fed_row_bytes_, 0, rows_),
          std::clamp<Index>((offset + bytes + fed_row_bytes_ - 1) / fed_row_bytes_, 0, rows_)};
}

// Threads meet only at the edges of their shares.
void Feeders::run_block(Index block) {
  std::atomic<State>& state = blocks_[block];
  State seen = state.load(std::memory_order_acquire);
  if (seen == State::waiting && state.compare_exchange_strong(seen, State::running)) {
    run_rows(block * rows_at_once_, std::min(rows_, (block + 1) * rows_at_once_));
    return state.store(State::done, std::memory_order_release);
  }
  for (; seen != State::done; seen = state.load(std::memory_order_acquire))
    std::this_thread::yield();
}

void Feeders::finish() {
  const Index left = std::count(blocks_.begin(), blocks_.end(), State::waiting);
  if (left > 0)
    parallel_for(std::ssize(blocks_), left * rows_at_once_ * row_bytes_ / Index{sizeof(float)},
                 [this](Index block) { run_block(block); });
  for (std::atomic<State>& state : blocks_) state.store(State::waiting, std::memory_order_relaxed);
}

void Feed::need(const void* first, Index bytes) const {
  if (feeders_ == nullptr || bytes <= 0) return;
  const auto [begin, end] = feeders_->rows_under(first, bytes);
  for (Index block = begin / feeders_->rows_at_once_; block * feeders_->rows_at_once_ < end;
       ++block)
    feeders_->run_block(block);
}

void Feed::look_ahead(const void* first, Index bytes, Lookahead& ahead) const {
  if (feeders_ != nullptr) {
    const auto [begin, end] = feeders_->rows_under(first, bytes);
    feeders_->look_ahead(begin, end, ahead);
  }
  ahead.add(first, bytes);
}

Followers::Followers(std::vector<BoundOp> ops, compiler::Sweep::Rows rows,
                     const void* leader_result, InstructionSet instructions)
    : RowOps(std::move(ops), rows, leader_result, instructions),
      sums_columns_(ops_.back().op->traits().by_rows.sums_columns),
      next_rows_(sums_columns_ ? ops::column_reduction_blocks(rows_)
                               : std::clamp<Index>(rows_ / rows_at_once_, 1, kMostBlocks)) {
  unfinished_.reserve(next_rows_.size());
  for (Index block = 0; block < std::ssize(next_rows_); ++block)
    next_rows_[block] = start_of(block);
}

void Followers::run_block(Index block, Index until, bool is_led) {
  const Index end = start_of(block + 1);
  Index first = next_rows_[block];
  until = until >= end ? end : until - (until - first) % kRowsSummedAtOnce;
  // A thread that cannot go on yet leaves the rows for later.
  if (is_led && sums_columns_ && block > 0 && !has_first_row_.load(std::memory_order_acquire))
    return;
  if (first >= until) return;
  for (; first < until; first += rows_at_once_) {
    run_rows(first, std::min(first + rows_at_once_, until));
    if (first == 0) has_first_row_.store(true, std::memory_order_release);
  }
  next_rows_[block] = until;
}

void Followers::finish() {
  if (sums_columns_ && !has_first_row_) run_block(0, kRowsSummedAtOnce, false);
  Index rows = 0;
  unfinished_.clear();
  for (Index block = 0; block < std::ssize(next_rows_); ++block) {
    if (next_rows_[block] < start_of(block + 1)) unfinished_.push_back(block);
    rows += start_of(block + 1) - next_rows_[block];
  }
  parallel_for(std::ssize(unfinished_), rows * row_bytes_ / Index{sizeof(float)},
               [&](Index i) { run_block(unfinished_[i], rows_, false); });
  const Portion nothing{rows_, rows_, rows_};
  if (sums_columns_) runs_.back()(*ops_.back().op, ops_.back().arguments, &nothing);
  for (Index block = 0; block < std::ssize(next_rows_); ++block)
    next_rows_[block] = start_of(block);
  has_first_row_ = false;
}

Progress::Progress(Followers* followers, Index begin, Index end) : followers_(followers) {
  if (followers == nullptr) return;
  const Index blocks = std::ssize(followers->next_rows_);
  block_ = divide_up(begin * blocks, followers->rows_);
  end_block_ = ((end + 1) * blocks - 1) / followers->rows_;
}

void Progress::look_ahead(Index first, Index end, Lookahead& ahead) const {
  if (block_ < end_block_) followers_->look_ahead(first, end, ahead);
}

void Progress::reach(Index row) {
  for (; block_ < end_block_; ++block_) {
    followers_->run_block(block_, row, true);
    if (followers_->next_rows_[block_] < followers_->start_of(block_ + 1)) return;
  }
}

}  // namespace learner::backend::cpu
