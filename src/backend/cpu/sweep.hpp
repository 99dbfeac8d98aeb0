#pragma once

#include <atomic>
#include <vector>

#include "backend/cpu/functors.hpp"
#include "backend/cpu/matmul.hpp"
#include "backend/runtime/device.hpp"

namespace learner::backend::cpu {

// Functor ops of a sweep that work on the same rows.
class RowOps {
 public:
  // `shared` is the tensor that the sweep's leader reads or writes.
  RowOps(std::vector<BoundOp> ops, compiler::Sweep::Rows rows, const void* shared,
         InstructionSet instructions);

 protected:
  void run_rows(Index first, Index end) const;
  // Adds what the ops will need for these rows, but for the shared tensor.
  void look_ahead(Index first, Index end, Lookahead& ahead) const;

  std::vector<BoundOp> ops_;
  std::vector<RunFunctors> runs_;
  Index rows_, row_bytes_, rows_at_once_;

 private:
  struct Operand {
    const char* values;
    Index row_bytes;
  };

  std::vector<Operand> operands_;
};

// The ops that write a convolution's input. Its threads run them on the rows that they are about to
// read, which therefore need no second trip through memory.
class Feeders : RowOps {
 public:
  Feeders(std::vector<BoundOp> ops, compiler::Sweep::Rows rows,
          const compiler::Arguments::Operand& fed, InstructionSet instructions);

  // Does the rows that no thread has asked for.
  void finish();

 private:
  friend class Feed;
  // Wide, so that the threads' blocks do not share a cache line.
  enum class State : std::uint64_t { waiting, running, done };

  std::pair<Index, Index> rows_under(const void* first, Index bytes) const;
  void run_block(Index block);

  const char* fed_;
  Index fed_row_bytes_;
  std::vector<std::atomic<State>> blocks_;
};

// How a kernel asks for the input that may have feeders. Ranges may reach beyond the tensor.
class Feed {
 public:
  Feed() = default;
  explicit Feed(Feeders* feeders) : feeders_(feeders) {}

  // Returns when these bytes are written.
  void need(const void* first, Index bytes) const;
  // Adds these bytes, and what they are computed from.
  void look_ahead(const void* first, Index bytes, Lookahead& ahead) const;

 private:
  Feeders* feeders_ = nullptr;
};

// The other functor ops of a sweep. If a convolution or a matmul leads them, its threads report the
// rows that they have finished, and run these ops on them while they are in the cache.
//
// The rows lie in the same blocks as they would for a column's sum by itself, and one thread takes
// each block in order. The sum therefore has the same bits whoever leads, and however.
class Followers : RowOps {
 public:
  Followers(std::vector<BoundOp> ops, compiler::Sweep::Rows rows, const void* leader_result,
            InstructionSet instructions);

  // Does all the rows that no thread has reported, and then finishes the sums.
  void finish();

 private:
  friend class Progress;

  Index start_of(Index block) const { return rows_ * block / std::ssize(next_rows_); }
  void run_block(Index block, Index until, bool is_led);

  bool sums_columns_;
  std::vector<Index> next_rows_, unfinished_;  // For each block.
  std::atomic<bool> has_first_row_ = false;
};

// The rest of a kernel's sweep, if it has any.
struct Neighbours {
  Feed feed = {};
  Followers* followers = nullptr;
};

// One thread's way through the rows from `begin` to `end` of a leader's result. `followers` may be
// null.
class Progress {
 public:
  Progress(Followers* followers, Index begin, Index end);

  // Adds what the followers will need for these rows.
  void look_ahead(Index first, Index end, Lookahead& ahead) const;
  // All rows before this one are done.
  void reach(Index row);

 private:
  Followers* followers_;
  Index block_ = 0, end_block_ = 0;
};

}  // namespace learner::backend::cpu
