#include "backend/cpu/winograd_transforms.hpp"
#include "backend/cpu/vector/short_vectors.hpp"

namespace learner::backend::cpu::winograd {
namespace {

struct Matrix {
  int rows, columns;
  float at[kWidestSquare][kWidestSquare] = {};
};

// Where the polynomials are evaluated, beside infinity. They are chosen to round little.
constexpr double node(int side, int index) {
  constexpr double kForSix[] = {0, 0.625, -0.625, 1.5, -1.5};
  constexpr double kForSeven[] = {0.375, -0.375, 0.875, -0.875, 1.75, -1.75};
  constexpr double kForEight[] = {0, 1, -1, 0.5, -0.5, 2, -2};
  return side == 6 ? kForSix[index] : (side == 7 ? kForSeven[index] : kForEight[index]);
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

// `terms` is the side of the filter or the tile that it transforms.
constexpr Matrix matrix_for(Step step, int side, int terms) {
  if (step == Step::from_image) return image_matrix(side);
  const Matrix matrix =
      evaluation_matrix(side, terms, step == Step::from_filter || step == Step::to_filter);
  return step == Step::to_result || step == Step::to_filter ? transposed(matrix) : matrix;
}

template <Step kStep, int kSide, int kTerms>
constexpr Matrix kMatrixFor = matrix_for(kStep, kSide, kTerms);

// The nodes but 0 come in pairs of p and -p, which are neighbouring rows or columns of a matrix. A
// pair's entries differ at most in sign, so it shares its arithmetic.
constexpr bool starts_pair(int index, int side) {
  return index >= 0 && index < side - 1 && (side - index) % 2 == 1;
}

// Adding to -0 changes nothing, so the compiler drops that addition.
constexpr Lanes kNothing = -Lanes{};

// out = matrix * in, for a matrix with a row for each node. It is unrolled, so that the matrix's
// zeros and ones cost nothing.
template <const Matrix& kMatrix>
[[gnu::always_inline]] inline void to_nodes(const Lanes* in, Lanes* out) {
#pragma GCC unroll 8
  for (int i = 0; i < kMatrix.rows; ++i) {
    if (starts_pair(i - 1, kMatrix.rows)) continue;
    const bool is_pair = starts_pair(i, kMatrix.rows);
    Lanes same = kNothing;
    Lanes opposite = kNothing;
#pragma GCC unroll 8
    for (int k = 0; k < kMatrix.columns; ++k) {
      if (kMatrix.at[i][k] == 0) continue;
      (is_pair && kMatrix.at[i][k] * kMatrix.at[i + 1][k] < 0 ? opposite : same) +=
          kMatrix.at[i][k] * in[k];
    }
    out[i] = same + opposite;
    if (is_pair) out[i + 1] = same - opposite;
  }
}

// The same for a matrix with a column for each node.
template <const Matrix& kMatrix>
[[gnu::always_inline]] inline void from_nodes(const Lanes* in, Lanes* out) {
#pragma GCC unroll 8
  for (int i = 0; i < kMatrix.rows; ++i) {
    Lanes sum = kNothing;
#pragma GCC unroll 8
    for (int k = 0; k < kMatrix.columns; ++k) {
      if (kMatrix.at[i][k] == 0 || starts_pair(k - 1, kMatrix.columns)) continue;
      Lanes term = in[k];
      if (starts_pair(k, kMatrix.columns))
        term = kMatrix.at[i][k] * kMatrix.at[i][k + 1] < 0 ? term - in[k + 1] : term + in[k + 1];
      sum += kMatrix.at[i][k] * term;
    }
    out[i] = sum;
  }
}

// Stores matrix * loaded * matrix'.
template <const Matrix& kMatrix, class Load, class Store>
[[gnu::always_inline]] inline void transform_square(const Load& load, const Store& store) {
  constexpr int kOut = kMatrix.rows;
  constexpr int kIn = kMatrix.columns;
  const auto apply = [](const Lanes* in, Lanes* out) {
    if constexpr (kIn > kOut) {
      from_nodes<kMatrix>(in, out);
    } else {
      to_nodes<kMatrix>(in, out);
    }
  };
  Lanes half[kIn][kOut];
  Lanes in[kIn];
#pragma GCC unroll 1
  for (int column = 0; column < kIn; ++column) {
#pragma GCC unroll 8
    for (int row = 0; row < kIn; ++row) in[row] = load(row, column);
    apply(in, half[column]);
  }
#pragma GCC unroll 1
  for (int row = 0; row < kOut; ++row) {
    Lanes out[kOut];
#pragma GCC unroll 8
    for (int column = 0; column < kIn; ++column) in[column] = half[column][row];
    apply(in, out);
#pragma GCC unroll 8
    for (int column = 0; column < kOut; ++column) store(row, column, out[column]);
  }
}

template <Step kStep, int kPoints, int kSide, class T = float>
[[gnu::noinline, gnu::flatten]] void transform_squares(const Transform& given) {
  constexpr bool kWritesPixels = kStep == Step::to_result || kStep == Step::to_filter;
  const Transform t = given;
  // It stands in for the pixels that do not exist.
  T nowhere[kMostChannels];
  if constexpr (!kWritesPixels) std::memset(nowhere, 0, sizeof(nowhere));
  for (Index i = 0; i < t.count; ++i) {
    const Place place = t.places[i];
    const bool is_whole = place.has_pixel(0, 0) && place.has_pixel(kSide - 1, kSide - 1);
    T* pixels[kSide][kSide];
    for (int row = 0; row < kSide; ++row) {
      const Index start = place.corner + row * t.pixels.row_stride;
      for (int column = 0; column < kSide; ++column)
        pixels[row][column] =
            is_whole || place.has_pixel(row, column)
                ? static_cast<T*>(t.pixels.values.first) + (start + column * t.pixels.column_stride)
                : nowhere;
    }
    for_vectors(t.channels, [&](auto access, Index c) {
      const auto point = [&](int row, int column) {
        return t.points.values + i * t.points.row_stride + c +
               Index{row * kPoints + column} * t.points.matrix_stride;
      };
      transform_square<kMatrixFor<kStep, kPoints, kSide>>(
          [&](int row, int column) {
            return kWritesPixels ? access.load(point(row, column))
                                 : access.load(pixels[row][column] + c);
          },
          [&](int row, int column, Lanes value) {
            if (!kWritesPixels) return access.store(point(row, column), value);
            T* to = pixels[row][column] + c;
            if (kStep == Step::to_filter && t.adds) value += access.load(to);
            access.store(to,
                         kStep == Step::to_result ? access.finish(t.epilogue, value, c) : value);
          });
    });
  }
}

template <int kSide, int kTile, class T>
void transform_pixels(const Transform& t) {
  if (t.step == Step::from_image) transform_squares<Step::from_image, kSide, kSide, T>(t);
  if (t.step == Step::to_result) transform_squares<Step::to_result, kSide, kTile, T>(t);
  if (t.step == Step::from_result) transform_squares<Step::from_result, kSide, kTile, T>(t);
}

template <std::size_t kIndex = 0>
void transform(const Transform& t) {
  constexpr int kSide = kForms[kIndex].side;
  constexpr int kKernel = kForms[kIndex].kernel;
  constexpr int kTile = kForms[kIndex].tile();
  if constexpr (kIndex + 1 < sizeof(kForms) / sizeof(Form)) {
    if (t.form.side != kSide || t.form.kernel != kKernel) return transform<kIndex + 1>(t);
  }
  if (t.step == Step::from_filter) transform_squares<Step::from_filter, kSide, kKernel>(t);
  if (t.step == Step::to_filter) transform_squares<Step::to_filter, kSide, kKernel>(t);
  if constexpr (kInstructions == InstructionSet::avx512) {
    if (t.pixels.values.is_bf16) return transform_pixels<kSide, kTile, ops::Bf16>(t);
  }
  transform_pixels<kSide, kTile, float>(t);
}

[[maybe_unused]] const bool kAddedTransforms = add_transformer(kInstructions, transform<>);

}  // namespace
}  // namespace learner::backend::cpu::winograd
