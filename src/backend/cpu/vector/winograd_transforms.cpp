#include "backend/cpu/winograd_transforms.hpp"
#include "backend/cpu/width.hpp"

namespace learner::backend::cpu::winograd {
namespace {

struct Matrix {
  int rows, columns;
  float at[kWidestSquare][kWidestSquare] = {};
};

// Where the polynomials are evaluated, beside infinity. They are chosen to round little.
constexpr double node(int side, int index) {
  constexpr double kForSix[] = {0, 0.625, -0.625, 1.5, -1.5};
  constexpr double kForEight[] = {0, 1, -1, 0.5, -0.5, 2, -2};
  return side == 6 ? kForSix[index] : kForEight[index];
}

// Row i has the coefficients of the polynomial that is zero at each node but the i-th.
constexpr Matrix image_matrix(int side) {
  Matrix matrix{side, side};
  for (int i = 0; i < side; ++i) {
    double product[kWidestSquare] = {1};
    for (int k = 0; k < side - 1; ++k) {
      for (int j = side; k != i && j-- > 0;) {
        product[j] = (j > 0 ? product[j - 1] : 0) - node(side, k) * product[j];
      }
    }
    for (int j = 0; j < side; ++j) matrix.at[i][j] = static_cast<float>(product[j]);
  }
  return matrix;
}

// Row i evaluates a polynomial at node i. The filter's also carries Lagrange's divisors.
constexpr Matrix evaluation_matrix(int side, int terms, bool divides) {
  Matrix matrix{side, terms};
  for (int i = 0; i < side - 1; ++i) {
    double power = 1;
    for (int k = 0; divides && k < side - 1; ++k)
      power /= k == i ? 1 : node(side, i) - node(side, k);
    for (int j = 0; j < terms; ++j, power *= node(side, i))
      matrix.at[i][j] = static_cast<float>(power);
  }
  matrix.at[side - 1][terms - 1] = 1;
  return matrix;
}

constexpr Matrix transposed(const Matrix& matrix) {
  Matrix result{matrix.columns, matrix.rows};
  for (int i = 0; i < matrix.rows; ++i) {
    for (int j = 0; j < matrix.columns; ++j) result.at[j][i] = matrix.at[i][j];
  }
  return result;
}

constexpr Matrix matrix_for(Step step, int kernel) {
  const auto side = static_cast<int>(square_side(kernel));
  if (step == Step::from_image) return image_matrix(side);
  const bool is_of_filter = step == Step::from_filter || step == Step::to_filter;
  const Matrix matrix = evaluation_matrix(side, is_of_filter ? kernel : kTile, is_of_filter);
  return step == Step::to_result || step == Step::to_filter ? transposed(matrix) : matrix;
}

template <Step kStep, int kKernel>
constexpr Matrix kMatrixFor = matrix_for(kStep, kKernel);

// out = matrix * in. It is unrolled, so that the matrix's zeros and ones cost nothing.
template <const Matrix& kMatrix, class Lanes>
[[gnu::always_inline]] inline void apply(const Lanes* in, Index in_stride, Lanes* out) {
#pragma GCC unroll 8
  for (int i = 0; i < kMatrix.rows; ++i) {
    Lanes sum = -Lanes{};  // Adding to -0 changes nothing, so the compiler drops that addition.
#pragma GCC unroll 8
    for (int k = 0; k < kMatrix.columns; ++k) {
      if (kMatrix.at[i][k] != 0) sum += kMatrix.at[i][k] * in[k * in_stride];
    }
    out[i] = sum;
  }
}

// to = matrix * from * matrix', for the channels from `c` on that fill whole Lanes. Returns the
// next.
template <Step kStep, int kKernel, class Lanes>
Index transform_lanes(const Transform t, Index c) {
  constexpr Index kOut = kMatrixFor<kStep, kKernel>.rows;
  constexpr Index kIn = kMatrixFor<kStep, kKernel>.columns;
  constexpr bool kReadsImage = kStep == Step::from_image || kStep == Step::from_result;
  for (; c + ops::kLanes<Lanes> <= t.channels; c += ops::kLanes<Lanes>) {
    Lanes half[kIn * kOut];
    for (Index row = 0; row < kIn; ++row) {
      Lanes in[kIn];
#pragma GCC unroll 8
      for (Index column = 0; column < kIn; ++column) {
        const bool exists = !kReadsImage || has_pixel(t.from, row, column);
        in[column] = exists ? ops::load<Lanes>(pixel(t.from, row, column, c)) : Lanes{};
      }
      apply<kMatrixFor<kStep, kKernel>>(in, 1, &half[row * kOut]);
    }
    for (Index column = 0; column < kOut; ++column) {
      Lanes out[kOut];
      apply<kMatrixFor<kStep, kKernel>>(&half[column], kOut, out);
#pragma GCC unroll 8
      for (Index row = 0; row < kOut; ++row) {
        if (kStep == Step::to_filter && t.adds)
          out[row] += ops::load<Lanes>(pixel(t.to, row, column, c));
        if (kStep != Step::to_result) {
          ops::store(pixel(t.to, row, column, c), out[row]);
        } else if (has_pixel(t.to, row, column)) {
          ops::store(pixel(t.to, row, column, c), t.epilogue(out[row], c));
        }
      }
    }
  }
  return c;
}

template <Step kStep, int kKernel>
void transform_channels(const Transform& t) {
  Index c = transform_lanes<kStep, kKernel, ops::Vector<float, kWidth>>(t, 0);
  if (c < t.channels) c = transform_lanes<kStep, kKernel, ops::Vector<float, 4>>(t, c);
  if (c < t.channels) transform_lanes<kStep, kKernel, float>(t, c);
}

template <Step kStep>
void transform_if(const Transform& t) {
  if (t.step != kStep) return;
  t.kernel == 3 ? transform_channels<kStep, 3>(t) : transform_channels<kStep, 5>(t);
}

void transform(const Transform& t) {
  transform_if<Step::from_image>(t);
  transform_if<Step::from_filter>(t);
  transform_if<Step::to_result>(t);
  transform_if<Step::to_filter>(t);
  transform_if<Step::from_result>(t);
}

[[maybe_unused]] const bool kAddedTransforms = add_transformer(kInstructions, transform);

}  // namespace
}  // namespace learner::backend::cpu::winograd
