#include "backend/cpu/gemm.hpp"

#include <cmath>
#include <span>
#include <utility>

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

// The signs of the four quarters of `a`, of `b` and of y, row by row, in Strassen's seven products.
constexpr int kStrassen[7][3][4] = {
    {{1, 0, 0, 1}, {1, 0, 0, 1}, {1, 0, 0, 1}},  {{0, 0, 1, 1}, {1, 0, 0, 0}, {0, 0, 1, -1}},
    {{1, 0, 0, 0}, {0, 1, 0, -1}, {0, 1, 0, 1}}, {{0, 0, 0, 1}, {-1, 0, 1, 0}, {1, 0, 1, 0}},
    {{1, 1, 0, 0}, {0, 0, 0, 1}, {-1, 1, 0, 0}}, {{-1, 0, 1, 0}, {1, 1, 0, 0}, {0, 0, 0, 1}},
    {{0, 1, 0, -1}, {0, 0, 1, 1}, {1, 0, 0, 0}}};

// The rows of `a` and y that a thread works on, and as many that it fetches, stay in its second
// cache.
constexpr Index kRowBlockFloats = Index{24} << 10;
constexpr Index kLeastRowBlock = 48;
constexpr Index kCopiedFloats = Index{48} << 10;
constexpr Index kMostCopiedRows = 1536;
// Less is not worth a second thread.
constexpr double kLeastSharedProducts = 1 << 17;
constexpr Index kMostSummedValues = Index{1} << 23;

Index values_of(const MatMulSize& size) {
  return (size.rows + size.columns) * size.depth + size.rows * size.columns;
}

Terms quarters(const int (&signs)[4], Index row_offset, Index column_offset) {
  Terms terms;
  terms.count = 0;
  for (int quarter = 0; quarter < 4; ++quarter) {
    if (signs[quarter] != 0)
      terms.all[terms.count++] = {quarter / 2 * row_offset + quarter % 2 * column_offset,
                                  static_cast<float>(signs[quarter])};
  }
  return terms;
}

// For a matrix as it is stored, sets a flag to 1 for each row or each column that has only zeros.
void find_zero_lines(const float* values, Index rows, Index columns, bool of_rows, float* flags) {
  if (of_rows) {
    for (Index row = 0; row < rows; ++row)
      flags[row] = are_zeros(values + row * columns, columns) ? 1 : 0;
    return;
  }
  constexpr Index kWide = 16;
  constexpr Index kHigh = 32;
  std::fill_n(flags, columns, 1.0F);
  bool has_more = true;
  for (Index first = 0; first < rows && has_more; first += kHigh) {
    has_more = false;
    for (Index column = 0; column < columns; column += kWide) {
      const Index width = std::min(kWide, columns - column);
      float* open = flags + column;
      if (are_zeros(open, width)) continue;
      has_more = true;
      for (Index row = first; row < std::min(rows, first + kHigh); ++row) {
#pragma omp simd
        for (Index i = 0; i < width; ++i)
          open[i] = values[row * columns + column + i] == 0 ? open[i] : 0;
      }
    }
  }
}

}  // namespace

bool Gemm::gains_from_strassen(const Problem& problem) {
  // Its sums cost about as much as this many multiplications for each value of `a`, of `b` and of
  // y. Summing a transposed `a` into strips gains nothing from the widest vectors.
  const double cost_of_sums =
      problem.a_transposed && best_instruction_set() == InstructionSet::avx512 ? 48 : 14;
  constexpr double kUsefulSaving = 0.1;
  const auto per = [=](Index side) { return cost_of_sums / static_cast<double>(side); };
  const MatMulSize& size = problem.size;
  return size.rows % 2 == 0 && size.depth % 2 == 0 && size.columns % (2 * kLine) == 0 &&
         per(size.rows) + per(size.columns) + per(size.depth) < kUsefulSaving;
}

Gemm::Gemm(const Problem& problem, int threads, InstructionSet instructions)
    : problem_(problem),
      kernel_(&tile_kernel(instructions)),
      split_(problem.uses_strassen ? 2 : 1),
      each_{problem.size.rows / split_, problem.size.columns / split_, problem.size.depth / split_},
      row_step_(problem.a_transposed ? 1 : split_) {
  list_products();
  divide_work(threads);
  const Index rows = divide_up(each_.rows, parts_.rows);
  const Index columns = divide_up(each_.columns, parts_.columns);
  packs_whole_b_ = problem.b_is_packed || (threads_own_rows() && rows > kLeastRowBlock);
  // A copy must be read often enough to repay itself.
  constexpr Index kFewReads = 32;
  copies_a_ =
      split_ > 1 || (problem.a_transposed && columns > kFewReads && problem.size.rows > kFewReads);
  copies_b_ = !packs_whole_b_ &&
              (split_ > 1 || problem.b_transposed || each_.columns % kernel_->lanes != 0 ||
               (rows > kFewReads && each_.columns > 2 * kernel_->panel));
  if (packs_whole_b_) {
    const Index fitting = kRowBlockFloats / (split_ * (problem.size.depth + problem.size.columns));
    const Index least =
        packed_floats() > kCopiedFloats ? 4 * kLeastRowBlock / split_ / split_ : 2 * kStripOfRows;
    block_ = {round_up(std::max(fitting, least), kStripOfRows), each_.columns, each_.depth};
  } else {
    const Index depth = std::min<Index>(each_.depth, problem.a_transposed ? 128 * split_ : 256);
    block_ = {std::min(round_up(rows, kStripOfRows), kMostCopiedRows),
              round_up(kCopiedFloats / std::max<Index>(depth, 64), kernel_->panel), depth};
  }
  if (copies_a_) own_a_floats_ = aligned_floats(block_.rows * staggered(block_.depth));
  if (copies_b_)
    own_b_floats_ = aligned_floats(
        kernel_->packed_floats(block_.depth, std::min(block_.columns, each_.columns)));
  for (Index row = 0; copies_a_ && problem.a_transposed && row < block_.rows; ++row)
    strip_rows_.push_back(row / kStripOfRows * kStripOfRows * (block_.depth + 4) +
                          row % kStripOfRows);
  if (!strip_rows_.empty()) own_a_floats_ = aligned_floats(block_.rows * (block_.depth + 4));
}

void Gemm::list_products() {
  const auto [rows, columns, depth] = problem_.size;
  if (split_ == 1) return products_.resize(1);
  const Index row = problem_.a_transposed ? each_.rows : 1;
  const Index column = each_.columns;
  const Index k = each_.depth;
  for (const auto& [a, b, y] : kStrassen) {
    products_.push_back(
        {problem_.a_transposed ? quarters(a, row, k * rows) : quarters(a, depth, k),
         problem_.b_transposed ? quarters(b, k, column * depth) : quarters(b, k * columns, column),
         quarters(y, row * columns, column)});
  }
  std::vector<Index> written;
  for (Product& product : products_) {
    for (Term& term : std::span(product.y.all, product.y.count)) {
      term.adds = std::ranges::count(written, term.offset) > 0;
      written.push_back(term.offset);
    }
  }
}

// Picks the grid of threads with the least work for each, counting in multiplications.
void Gemm::divide_work(Index threads) {
  constexpr double kCostOfMoving = 8;
  const auto [rows, columns, depth] = each_;
  if (static_cast<double>(rows) * static_cast<double>(columns * depth) < kLeastSharedProducts)
    return;
  // Threads that add to the same rows of y again and again take cache lines from each other.
  const double shared_rows = problem_.a_transposed ? 8 : 2;
  double least = INFINITY;
  for (Index down = threads; down > 0; --down) {
    for (Index across = threads / down; across > 0; --across) {
      const bool may_divide_depth =
          !problem_.b_is_packed &&
          threads * problem_.size.rows * problem_.size.columns <= kMostSummedValues;
      const Index deep = may_divide_depth ? std::min(threads / (down * across), depth) : 1;
      const auto m = static_cast<double>(divide_up(rows, down));
      const auto n = static_cast<double>(round_up(divide_up(columns, across), kernel_->panel));
      const auto k = static_cast<double>(divide_up(depth, deep));
      // Whole rows of y stay in one cache for whatever reads them next.
      const double passes =
          deep > 1 ? 4 * static_cast<double>(deep) : (across > 1 ? shared_rows : 1);
      const double cost = m * n * k + kCostOfMoving * (m * k + n * k + passes * m * n);
      if (cost >= least) continue;
      least = cost;
      parts_ = {down, across, deep};
    }
  }
}

// With Strassen's algorithm, the flags of b's columns of zeros follow the products' panels.
Index Gemm::packed_floats() const {
  return aligned_floats(std::ssize(products_) * kernel_->packed_floats(each_.depth, each_.columns) +
                        problem_.size.columns);
}

MatrixView Gemm::b_at(const float* b, Index k, Index column) const {
  if (problem_.b_transposed)
    return {b + column * problem_.size.depth + k, problem_.size.depth, true};
  return {b + k * problem_.size.columns + column, problem_.size.columns};
}

void Gemm::pack(const float* b, float* packed) const {
  const Index width = std::max<Index>(kernel_->panel, problem_.b_transposed ? 0 : 64);
  const Index each = kernel_->packed_floats(each_.depth, each_.columns);
  const Index count = std::ssize(products_);
  parallel_for(divide_up(each_.columns, width) * count, count * each, [&](Index item) {
    const Index column = item / count * width;
    kernel_->pack(b_at(b, 0, column), each_.depth, std::min(width, each_.columns - column),
                  packed + item % count * each + column * each_.depth, products_[item % count].b);
  });
  if (split_ > 1) find_zero_columns(b, packed + count * each);
}

void Gemm::find_zero_columns(const float* b, float* flags) const {
  const auto [rows, columns, depth] = problem_.size;
  problem_.b_transposed ? find_zero_lines(b, columns, depth, true, flags)
                        : find_zero_lines(b, depth, columns, false, flags);
}

Index Gemm::scratch_floats() const {
  const auto [rows, columns, depth] = problem_.size;
  return (packs_whole_b_ && !problem_.b_is_packed ? packed_floats() : 0) +
         aligned_floats(columns + (problem_.a_transposed ? rows : 0)) + own_parts().floats() +
         later_sums().floats();
}

OwnParts Gemm::own_parts() const {
  return {own_a_floats_ + own_b_floats_, parts_.rows * parts_.columns * parts_.depth,
          values_of(problem_.size)};
}

OwnParts Gemm::later_sums() const {
  return {problem_.size.rows * problem_.size.columns, parts_.depth - 1, values_of(problem_.size)};
}

Gemm::Left Gemm::left_operand(const Task& task, const Product& product, Range rows,
                              Range depths) const {
  if (problem_.a_transposed) {
    const MatrixView from{task.operands.a + depths.first * problem_.size.rows + rows.first,
                          problem_.size.rows};
    if (!copies_a_) return {from.values, {1}, {from.stride}};
    kernel_->copy_rows({from, depths.count(), rows.count(), task.own_a, kStripOfRows, kStripOfRows,
                        kStripOfRows * (block_.depth + 4), product.a});
    return {task.own_a, {.table = strip_rows_.data()}, {kStripOfRows}};
  }
  const Index stride = split_ * problem_.size.depth;
  const MatrixView from{task.operands.a + rows.first * stride + depths.first, stride};
  if (product.a.count == 1) return {from.values + product.a.all[0].offset, {stride}, {1}};
  const Index own_stride = staggered(block_.depth);
  kernel_->copy_rows({.from = from,
                      .rows = rows.count(),
                      .columns = depths.count(),
                      .to = task.own_a,
                      .to_stride = own_stride,
                      .terms = product.a});
  return {task.own_a, {own_stride}, {1}};
}

// Adds the operands of the block after this one, where they lie together in memory.
void Gemm::look_ahead(const Task& task, Range rows, Range depths, Lookahead& ahead) const {
  const auto [all_rows, columns, depth] = problem_.size;
  const auto add_lines = [&](Feed feed, const float* matrix, Index length, Index first,
                             Index count) {
    feed.look_ahead(matrix + first * length, count * length * Index{sizeof(float)}, ahead);
  };
  const Feed feed = task.operands.neighbours.feed;
  if (packs_whole_b_ && parts_.columns == 1) {
    const Index count = split_ * std::min(block_.rows, task.rows.end - rows.end);
    add_lines(feed, task.operands.a, depth, split_ * rows.end, count);
    add_lines({}, task.operands.y, columns, split_ * rows.end, count);
  } else if (problem_.a_transposed) {
    const Index count = std::min(block_.depth, task.depths.end - depths.end);
    for (Index first = depths.end; first < depth; first += each_.depth) {
      add_lines(feed, task.operands.a, all_rows, first, count);
      if (!problem_.b_transposed) add_lines({}, task.operands.b, columns, first, count);
    }
  }
}

void Gemm::multiply_block(const Task& task, Range rows, Range depths, Lookahead& ahead) const {
  const Index y_stride = row_step_ * problem_.size.columns;
  const float* packed = task.operands.b;
  for (const Product& product : products_) {
    const Left a = left_operand(task, product, rows, depths);
    for (Index column = task.columns.first; column < task.columns.end; column += block_.columns) {
      const Index width = std::min(block_.columns, task.columns.end - column);
      const MatrixView b = b_at(task.operands.b, depths.first, column);
      if (copies_b_) kernel_->pack(b, depths.count(), width, task.own_b, product.b);
      const bool finishes = task.finishes && depths.end == task.depths.end;
      kernel_->multiply({.size = {rows.count(), width, depths.count()},
                         .a = a.values,
                         .a_rows = a.rows,
                         .a_depths = a.depths,
                         .b = packs_whole_b_ ? packed + column * each_.depth
                                             : (copies_b_ ? task.own_b : b.values),
                         .y = task.operands.y + rows.first * y_stride + column,
                         .y_rows = {y_stride},
                         .adds = depths.first > task.depths.first,
                         .epilogue = finishes ? task.operands.epilogue.from(column) : Epilogue{},
                         .b_stride = packs_whole_b_ || copies_b_ ? 0 : b.stride,
                         .y_terms = split_ > 1 ? &product.y : nullptr,
                         .ahead = &ahead});
    }
    if (packs_whole_b_) packed += kernel_->packed_floats(each_.depth, each_.columns);
  }
}

bool Gemm::threads_own_rows() const {
  return !problem_.a_transposed && parts_.columns == 1 && parts_.depth == 1;
}

// No two threads may need the same part of `a`.
bool Gemm::takes_feed() const {
  return problem_.a_transposed ? split_ == 1 && parts_.rows * parts_.columns == 1
                               : threads_own_rows() && packs_whole_b_;
}

void Gemm::run_task(const Task& task, const float* zeros) const {
  Progress progress(threads_own_rows() ? task.operands.neighbours.followers : nullptr,
                    split_ * task.rows.first, split_ * task.rows.end);
  Lookahead ahead;
  for (Range rows{0, task.rows.first}; rows.end < task.rows.end;) {
    // A short last block would read all of `b` for little.
    const Index left = task.rows.end - rows.end;
    rows = {rows.end,
            rows.end + std::min(left, round_up(divide_up(left, divide_up(left, block_.rows)),
                                               kStripOfRows))};
    for (Range depths{0, task.depths.first}; depths.end < task.depths.end;) {
      depths = {depths.end, std::min(depths.end + block_.depth, task.depths.end)};
      const Range lines = problem_.a_transposed ? depths : rows;
      const Index length =
          problem_.a_transposed ? problem_.size.rows : split_ * problem_.size.depth;
      task.operands.neighbours.feed.need(task.operands.a + lines.first * length,
                                         lines.count() * length * Index{sizeof(float)});
      ahead.clear();
      if (packs_whole_b_) progress.look_ahead(split_ * rows.first, split_ * rows.end, ahead);
      look_ahead(task, rows, depths, ahead);
      ahead.spread_over(std::ssize(products_) *
                        kernel_->rounds({rows.count(), task.columns.count(), depths.count()}));
      multiply_block(task, rows, depths, ahead);
    }
    if (!threads_own_rows()) continue;
    if (split_ > 1) finish_rows(task.operands, {split_ * rows.first, split_ * rows.end}, zeros);
    progress.reach(split_ * rows.end);
  }
}

// Clears what must be exactly zero, and applies the epilogue. `zeros` has a flag for each column,
// and then for each row of a transposed `a`.
void Gemm::finish_rows(const Operands& operands, Range rows, const float* zeros) const {
  const Index columns = problem_.size.columns;
  const Index depth = problem_.size.depth;
  const bool has_zero_columns = split_ > 1 && !are_zeros(zeros, columns);
  for (Index row = rows.first; row < rows.end; ++row) {
    float* y = operands.y + row * columns;
    if (split_ > 1 && (problem_.a_transposed ? zeros[columns + row] != 0
                                             : !problem_.may_round_zero_rows &&
                                                   are_zeros(operands.a + row * depth, depth))) {
      std::fill_n(y, columns, 0.0F);
    } else if (has_zero_columns) {
#pragma omp simd
      for (Index column = 0; column < columns; ++column)
        y[column] = zeros[column] != 0 ? 0 : y[column];
    }
    if (operands.epilogue.bias != nullptr) kernel_->apply(operands.epilogue, y, columns);
  }
}

void Gemm::run(Operands operands, float* scratch) const {
  const auto [rows, columns, depth] = problem_.size;
  const auto take = [&](Index floats) { return std::exchange(scratch, scratch + floats); };
  if (packs_whole_b_ && !problem_.b_is_packed) {
    pack(operands.b, scratch);
    operands.b = take(packed_floats());
  }
  float* flags = take(aligned_floats(columns + (problem_.a_transposed ? rows : 0)));
  const float* zeros =
      packs_whole_b_
          ? operands.b + std::ssize(products_) * kernel_->packed_floats(each_.depth, each_.columns)
          : flags;
  if (split_ > 1 && !packs_whole_b_) {
    parallel_for(2, kMaxElements, [&](Index side) {
      if (side == 0) find_zero_columns(operands.b, flags);
      if (side == 1 && problem_.a_transposed)
        find_zero_lines(operands.a, depth, rows, false, flags + columns);
    });
  }
  float* sums = take(later_sums().floats());
  const auto share = [](Index count, Index part, Index parts, Index grain) {
    const auto cut = [=](Index i) { return std::min(count, round_up(count * i / parts, grain)); };
    return Range{cut(part), cut(part + 1)};
  };
  parallel_for(parts_.rows * parts_.columns * parts_.depth, kMaxElements, [&](Index thread) {
    const Index layer = thread / (parts_.rows * parts_.columns);
    float* own = own_parts().of(thread, scratch);
    Task task{
        operands,
        share(each_.rows, thread % parts_.rows, parts_.rows, 1),
        share(each_.columns, thread / parts_.rows % parts_.columns, parts_.columns, kernel_->panel),
        share(each_.depth, layer, parts_.depth, 1),
        own,
        own + own_a_floats_,
        parts_.depth == 1};
    if (layer > 0) task.operands.y = later_sums().of(layer - 1, sums);
    if (task.columns.count() > 0) run_task(task, zeros);
  });
  if (threads_own_rows() || (split_ == 1 && parts_.depth == 1)) return;
  parallel_ranges(rows, rows * columns, [&](Index first, Index end) {
    for (Index layer = 1; layer < parts_.depth; ++layer) {
      const float* more = later_sums().of(layer - 1, sums);
      const Index width = problem_.size.columns;
#pragma omp simd
      for (Index i = first * width; i < end * width; ++i) operands.y[i] += more[i];
    }
    finish_rows(operands, {first, end}, zeros);
  });
}

void multiply_by_dots(const MatMulSize& size, const float* a, const float* b, float* y,
                      InstructionSet instructions) {
  const TileKernel& kernel = tile_kernel(instructions);
  parallel_ranges(size.columns, size.columns * size.depth / 4, [&](Index first, Index end) {
    kernel.multiply_by_dots({size.rows, end - first, size.depth}, a, b + first * size.depth,
                            y + first, size.columns);
  });
}

}  // namespace learner::backend::cpu
