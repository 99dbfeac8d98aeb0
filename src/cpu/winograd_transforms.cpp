#include "cpu/winograd_transforms.hpp"

#include <array>
#include <cstring>

#include "base/vectorised.hpp"

namespace learner::cpu::winograd {
namespace {

using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

template <std::size_t kRows, std::size_t kColumns>
using Matrix = std::array<std::array<float, kColumns>, kRows>;

// Where the polynomials are evaluated, beside infinity. These round less than 0, +-1 and +-2 do.
constexpr std::array<double, kSide - 1> kNodes{0, 0.625, -0.625, 1.5, -1.5};

// Row i has the coefficients of the polynomial that is zero at each node but the i-th.
constexpr Matrix<kSide, kSide> image_matrix() {
  Matrix<kSide, kSide> matrix{};
  for (std::size_t i = 0; i < kSide; ++i) {
    std::array<double, kSide> product{1};
    for (std::size_t k = 0; k < kNodes.size(); ++k) {
      if (k == i) continue;
      for (std::size_t j = kSide; j-- > 0;)
        product[j] = (j > 0 ? product[j - 1] : 0) - kNodes[k] * product[j];
    }
    for (std::size_t j = 0; j < kSide; ++j) matrix[i][j] = static_cast<float>(product[j]);
  }
  return matrix;
}

// Row i evaluates a polynomial at node i. The filter's also carries Lagrange's divisors.
template <std::size_t kTerms>
constexpr Matrix<kSide, kTerms> evaluation_matrix(bool divides) {
  Matrix<kSide, kTerms> matrix{};
  for (std::size_t i = 0; i < kNodes.size(); ++i) {
    double power = 1;
    for (std::size_t k = 0; divides && k < kNodes.size(); ++k)
      power /= k == i ? 1 : kNodes[i] - kNodes[k];
    for (std::size_t j = 0; j < kTerms; ++j, power *= kNodes[i])
      matrix[i][j] = static_cast<float>(power);
  }
  matrix.back().back() = 1;
  return matrix;
}

template <std::size_t kRows, std::size_t kColumns>
constexpr Matrix<kColumns, kRows> transposed(const Matrix<kRows, kColumns>& matrix) {
  Matrix<kColumns, kRows> result{};
  for (std::size_t i = 0; i < kRows; ++i) {
    for (std::size_t j = 0; j < kColumns; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

constexpr auto kImage = image_matrix();
template <std::size_t kKernel>
constexpr auto kFilter = evaluation_matrix<kKernel>(true);
template <std::size_t kKernel>
constexpr auto kResult = evaluation_matrix<kSide + 1 - kKernel>(false);
template <const auto& kMatrix>
constexpr auto kTransposed = transposed(kMatrix);

// out = matrix * in. It is unrolled, so that the matrix's zeros cost nothing.
template <const auto& kMatrix>
void apply(const Lanes* in, Index in_stride, Lanes* out, Index out_stride) {
  constexpr std::size_t kRows = kMatrix.size();
  constexpr std::size_t kColumns = kMatrix[0].size();
#pragma GCC unroll 6
  for (std::size_t i = 0; i < kRows; ++i) {
    Lanes sum{};
#pragma GCC unroll 6
    for (std::size_t k = 0; k < kColumns; ++k) {
      if (kMatrix[i][k] != 0) sum += kMatrix[i][k] * in[k * in_stride];
    }
    out[i * out_stride] = sum;
  }
}

bool has_pixel(const Patch& patch, Index row, Index column) {
  return row >= patch.first_row && row < patch.end_row && column >= patch.first_column &&
         column < patch.end_column;
}

float* pixel(const Patch& patch, Index row, Index column) {
  return patch.values + (patch.corner + row * patch.row_stride + column * patch.column_stride);
}

// to = matrix * from * matrix', for each channel.
template <const auto& kMatrix>
void transform(const Patch from, const Patch to, Index channels) {
  constexpr Index kOut = kMatrix.size();
  constexpr Index kIn = kMatrix[0].size();
  for (Index c = 0; c < channels; c += kLanes) {
    Lanes half[kIn * kOut];
    for (Index row = 0; row < kIn; ++row) {
      Lanes in[kIn];
#pragma GCC unroll 6
      for (Index column = 0; column < kIn; ++column) {
        in[column] = Lanes{};
        if (has_pixel(from, row, column))
          std::memcpy(&in[column], pixel(from, row, column) + c, sizeof(Lanes));
      }
      apply<kMatrix>(in, 1, &half[row * kOut], 1);
    }
    for (Index column = 0; column < kOut; ++column) {
      Lanes out[kOut];
      apply<kMatrix>(&half[column], kOut, out, 1);
#pragma GCC unroll 6
      for (Index row = 0; row < kOut; ++row) {
        if (has_pixel(to, row, column))
          std::memcpy(pixel(to, row, column) + c, &out[row], sizeof(Lanes));
      }
    }
  }
}

template <const auto& kForThree, const auto& kForFive>
void transform(Index kernel, const Patch& from, const Patch& to, Index channels) {
  kernel == 3 ? transform<kForThree>(from, to, channels) : transform<kForFive>(from, to, channels);
}

Patch as_patch(const float* points, Index channels) {
  return {const_cast<float*>(points), 0, kSide * channels, channels};
}

}  // namespace

LEARNER_VECTORISED void from_image(const Patch& patch, float* points, Index channels) {
  transform<kImage>(patch, as_patch(points, channels), channels);
}

LEARNER_VECTORISED void from_filter(Index kernel, const Patch& patch, float* points,
                                    Index channels) {
  transform<kFilter<3>, kFilter<5>>(kernel, patch, as_patch(points, channels), channels);
}

LEARNER_VECTORISED void to_result(Index kernel, const float* points, const Patch& patch,
                                  Index channels) {
  transform<kTransposed<kResult<3>>, kTransposed<kResult<5>>>(kernel, as_patch(points, channels),
                                                              patch, channels);
}

LEARNER_VECTORISED void to_filter(Index kernel, const float* points, const Patch& patch,
                                  Index channels) {
  transform<kTransposed<kFilter<3>>, kTransposed<kFilter<5>>>(kernel, as_patch(points, channels),
                                                              patch, channels);
}

LEARNER_VECTORISED void from_result(Index kernel, const Patch& patch, float* points,
                                    Index channels) {
  transform<kResult<3>, kResult<5>>(kernel, patch, as_patch(points, channels), channels);
}

}  // namespace learner::cpu::winograd
