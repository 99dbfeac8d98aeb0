#pragma once

#include <vector>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/sweep.hpp"

namespace learner::backend::cpu {

// y = a * b for dense matrices of floats, on all the compute threads.
//
// Strassen's algorithm makes 7 products of half the size do the work of 8. It halves
// the depth and the columns, and pairs each row of `a` with the next, or halves a transposed `a`.
// A result's rounding error then follows the size of its partners as well as its own. A row or a
// column of zeros still gives exactly zero.
class Gemm {
 public:
  struct Problem {
    MatMulSize size;
    bool a_transposed, b_transposed;
    bool uses_strassen = false;  // If so, every size must be even.
    bool b_is_packed = false;
    bool may_round_zero_rows = false;  // Only for an `a` that is not transposed.
  };

  struct Operands {
    const float *a, *b;
    float* y;
    Epilogue epilogue = {};
    Neighbours neighbours = {};  // Their feed is `a`.
  };

  static bool gains_from_strassen(const Problem& problem);

  Gemm(const Problem& problem, int threads, InstructionSet instructions = best_instruction_set());

  Index packed_floats() const;
  void pack(const float* b, float* packed) const;

  bool takes_feed() const;
  Index scratch_floats() const;
  void run(Operands operands, float* scratch) const;

 private:
  struct Product {
    Terms a, b, y;
  };
  struct Range {
    Index count() const { return end - first; }
    Index first, end;
  };
  // One thread's share.
  struct Task {
    Operands operands;
    Range rows, columns, depths;
    float *own_a, *own_b;
    bool finishes;  // Whether nothing else adds to its part of the result.
  };
  struct Left {
    const float* values;
    Offsets rows, depths;
  };

  void list_products();
  void divide_work(Index threads);
  MatrixView b_at(const float* b, Index k, Index column) const;
  void find_zero_columns(const float* b, float* flags) const;
  bool threads_own_rows() const;
  OwnParts own_parts() const;   // For the copies of the operands.
  OwnParts later_sums() const;  // For each part of the depth but the first.
  Left left_operand(const Task& task, const Product& product, Range rows, Range depths) const;
  void look_ahead(const Task& task, Range rows, Range depths, Lookahead& ahead) const;
  void multiply_block(const Task& task, Range rows, Range depths, Lookahead& ahead) const;
  void run_task(const Task& task, const float* zeros) const;
  void finish_rows(const Operands& operands, Range rows, const float* zeros) const;

  Problem problem_;
  const TileKernel* kernel_;
  Index split_;      // 2 with Strassen's algorithm, or else 1.
  MatMulSize each_;  // The size of one product.
  Index row_step_;   // From one row of a product to the next, in rows of y.
  std::vector<Product> products_;
  MatMulSize parts_ = {1, 1, 1};  // How the threads divide each size.
  MatMulSize block_ = {};
  bool packs_whole_b_ = false, copies_a_ = false, copies_b_ = false;
  std::vector<Index> strip_rows_;  // Where each row of a transposed `a` lies in its copy.
  Index own_a_floats_ = 0, own_b_floats_ = 0;
};

// y = a * b' for so few rows that each value of y is best one dot product, on all the compute
// threads.
constexpr Index kMostRowsOfDots = 4;
void multiply_by_dots(const MatMulSize& size, const float* a, const float* b, float* y,
                      InstructionSet instructions = best_instruction_set());

}  // namespace learner::backend::cpu
