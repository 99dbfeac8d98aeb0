#pragma once

#include <algorithm>

#include "backend/cpu/functors.hpp"
#include "base/shape.hpp"
#include "compiler/ops/lanes.hpp"

namespace learner::backend::cpu {

// What a convolution does to its sums before it stores them.
struct Epilogue {
  template <class V>
  LEARNER_KERNEL V operator()(V sum, Index channel) const {
    if (bias != nullptr) sum += ops::load<V>(bias + channel);
    return rectifies ? ops::select(sum < 0.0F, V{}, sum) : sum;
  }
  Epilogue from(Index channel) const {
    return {bias != nullptr ? bias + channel : nullptr, rectifies};
  }

  const float* bias = nullptr;
  bool rectifies = false;
};

// A row-major matrix, or its transpose.
struct MatrixView {
  const float* values;
  Index stride;
  bool is_transposed = false;
};

struct MatMulSize {
  Index rows, columns, depth;
};

inline Index aligned_floats(Index count) {
  return round_up<Index>(count, compiler::kAlignment / sizeof(float));
}

// Scratch memory with a part for each thread. A core prefetches many strides beyond its own part,
// and would keep taking lines from the core that writes the next. Each part therefore follows a
// gap.
class OwnParts {
 public:
  // The gaps stay small beside the op's operands, which have so many values.
  OwnParts(Index floats, Index threads, Index operands)
      : gap_(threads > 1
                 ? aligned_floats(std::min({3 * floats, kWidestGap, operands / (4 * threads)}))
                 : 0),
        step_(gap_ + aligned_floats(floats)),
        threads_(threads) {}

  Index floats() const { return threads_ * step_; }
  float* of(Index thread, float* scratch) const { return scratch + thread * step_ + gap_; }

 private:
  static constexpr Index kWidestGap = Index{256} << 10;
  Index gap_, step_, threads_;
};

constexpr Index kLine = 16;  // The floats of a cache line.

// An odd number of cache lines, so that the rows or matrices that it separates use all the sets.
inline Index staggered(Index floats) { return (divide_up(floats, kLine) | 1) * kLine; }

// Other values usually show in the first cache line.
bool are_zeros(const float* values, Index count);
bool are_zeros(const ops::Bf16* values, Index count);

// Memory that a thread needs next. A kernel that is busy with arithmetic prefetches a little
// further in each of its rounds, so that the work after it does not wait.
class Lookahead {
 public:
  // A round that goes no further than a cache line needs no branch.
  static constexpr Index kLineBytes = 64;

  struct Turn {
    LEARNER_KERNEL void fetch() {
      __builtin_prefetch(next, 0, 2);
      next += step;
    }
    const char* next;
    Index step;
  };

  void clear() { count_ = taken_ = 0; }
  void add(const void* first, Index bytes) {
    if (count_ < kMostRanges && bytes > 0)
      ranges_[count_++] = {static_cast<const char*>(first),
                           static_cast<const char*>(first) + bytes};
  }
  // Starts on the ranges that were added.
  void spread_over(Index rounds) {
    Index bytes = 0;
    for (int i = 0; i < count_; ++i) bytes += ranges_[i].end - ranges_[i].first;
    const Index each = divide_up(bytes, std::max<Index>(rounds, 1));
    turn_.step = std::min(kLineBytes, each);
    surplus_ = each - turn_.step;
    end_ = turn_.next;
  }

  // A kernel keeps its turn in registers for a few rounds, and then gives it back.
  LEARNER_KERNEL Turn take() {
    if (__builtin_expect(static_cast<long>(turn_.next >= end_), 0) != 0) {
      const bool has_more = taken_ < count_;
      turn_ = has_more ? Turn{ranges_[taken_].first, turn_.step} : Turn{kIdle, 0};
      end_ = has_more ? ranges_[taken_++].end : kIdle + 1;
    }
    return turn_;
  }
  LEARNER_KERNEL void give_back(const Turn& turn) {
    Index owed = (turn.next - turn_.next) * surplus_ / kLineBytes;
    turn_.next = turn.next;
    for (; __builtin_expect(static_cast<long>(owed > 0), 0) != 0; owed -= kLineBytes) {
      if (take().step == 0) return;
      turn_.fetch();
    }
  }

 private:
  static constexpr int kMostRanges = 12;
  static constexpr const char* kIdle = "idle";
  struct Range {
    const char *first, *end;
  };

  Turn turn_{kIdle, 0};
  const char* end_ = kIdle;
  Index surplus_ = 0;  // The bytes of a round beyond one line, which are fetched between turns.
  int count_ = 0, taken_ = 0;
  Range ranges_[kMostRanges];
};

// The single-threaded matmul in which all the others end. Unlike a library's matmul, it reads its
// left operand and writes its result through tables of offsets, so image patches need not be copied
// into a matrix.

// A tile asks its Lookahead for memory once in so many steps of the depth.
constexpr Index kDepthOfRound = 2;
constexpr int kTileRows = 6;

// Offsets that are evenly spaced, unless a table lists them.
struct Offsets {
  LEARNER_KERNEL Index operator[](Index i) const { return table != nullptr ? table[i] : i * step; }

  Index step = 0;
  const Index* table = nullptr;
};

// A block of a matrix, with its sign in a sum of blocks. Strassen's algorithm multiplies such sums,
// and adds each product to several blocks.
struct Term {
  Index offset = 0;
  float sign = 1;
  bool adds =
      false;  // For a block of the result: whether it already holds a sum. If not, the sign is 1.
};

struct Terms {
  static constexpr int kMost = 2;
  int count = 1;
  Term all[kMost];
};

// y[y_rows[m] + n] = the sum over k of a[a_rows[m] + a_depths[k]] * b(k, n).
struct TileMatMul {
  MatMulSize size;
  const float* a;
  Offsets a_rows, a_depths;
  // Panels of columns, one after another. Each has a row of TileKernel::panel values for each k.
  const float* b;
  float* y;
  Offsets y_rows;
  bool adds = false;  // Accumulates into y, whose rows may then overlap.
  Epilogue epilogue = {};
  // Each float of `a` and `b` is two bf16 values, for two steps of k. With AVX-512 that needs a
  // processor with bf16 instructions.
  bool has_pairs = false;
  // If nonzero, `b` is stored in rows instead of panels, and each row ends on a whole vector.
  Index b_stride = 0;
  const Terms* y_terms =
      nullptr;  // If set, the product goes to each of these, without the epilogue.
  Lookahead* ahead = nullptr;
};

struct Bf16Rows {
  const ops::Bf16* values;
  Offsets starts;
  Index rows, columns;
};

// Tiles of any height divide it, and so do vectors of four.
constexpr Index kStripOfRows = 12;

// Copies a sum of blocks. If it cuts the columns into strips, their rows have no gaps.
struct RowCopy {
  MatrixView from;
  Index rows, columns;
  float* to;
  Index to_stride;
  Index strip = kMaxElements, strip_stride = 0;
  Terms terms = {};
};

struct TileKernel {
  Index packed_floats(Index depth, Index columns) const { return depth * round_up(columns, panel); }
  // Packs a sum of blocks of `b` into panels. The padding after its last column does not affect any
  // result.
  void pack(MatrixView b, Index depth, Index columns, float* panels, const Terms& terms = {}) const;
  // How often such a product consults its Lookahead.
  Index rounds(const MatMulSize& size) const {
    return size.rows / kTileRows * divide_up(size.columns, panel) *
           divide_up(size.depth, kDepthOfRound);
  }

  Index lanes, panel;
  void (*multiply)(const TileMatMul&);
  // y = a * b', for dense operands.
  void (*multiply_by_dots)(const MatMulSize& size, const float* a, const float* b, float* y,
                           Index y_stride);
  void (*copy_rows)(const RowCopy&);
  // `rows` and `columns` are those of `from`.
  void (*transpose)(MatrixView from, Index rows, Index columns, float* to, Index to_stride);
  // Interleaves each two rows into one row of pairs. An odd last row is paired with zeros.
  void (*pair_rows)(const Bf16Rows& from, float* to, Index stride);
  void (*apply)(const Epilogue& epilogue, float* row, Index columns);
  void (*to_bf16)(const float* from, Index count, ops::Bf16* to);
};

const TileKernel& tile_kernel(InstructionSet instructions);

bool add_tile_kernel(InstructionSet instructions, const TileKernel& kernel);

}  // namespace learner::backend::cpu
