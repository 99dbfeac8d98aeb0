#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "simulator/libraries.hpp"
#include "simulator/library_handle.hpp"
#include "simulator/numbers.hpp"

namespace learner::simulator {
namespace {

constexpr const char* kGemm = "cublasGemmEx";
constexpr const char* kStackedGemm = "cublasGemmStridedBatchedEx";

struct Context {
  Gpu& gpu;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

using Contexts = LibraryHandle<Context, cublasHandle_t>;

// Column-major, as it lies in memory.
struct Matrix {
  std::size_t bytes() const { return (Index{columns - 1} * leading + rows) * bytes_of(format); }
  std::byte* reach(const Gpu& gpu) const {
    return gpu.reach(address, bytes(), bytes_of(format), kGemm, name);
  }
  std::vector<float> packed(const Gpu& gpu) const {
    const std::byte* stored = reach(gpu);
    std::vector<float> values(Index{rows} * columns);
    for (Index column = 0; column < columns; ++column) {
      for (Index row = 0; row < rows; ++row)
        values[column * rows + row] = load(stored, column * leading + row, format);
    }
    return values;
  }

  const char* name;
  const void* address;
  Format format;
  int rows, columns, leading;
};

struct Gemm {
  // The packed columns of a matrix are the rows of its transpose, and C' = op(B)' op(A)'.
  void run() const {
    std::vector<float> sums(Index{c.rows} * c.columns);
    const std::vector<float> a_values = a.packed(context.gpu);
    const std::vector<float> b_values = b.packed(context.gpu);
    multiply(c.columns, c.rows, a_transposed ? a.rows : a.columns, b_values.data(), b_transposed,
             a_values.data(), a_transposed, 0, sums.data());
    std::byte* result = c.reach(context.gpu);
    for (Index column = 0; column < c.columns; ++column) {
      for (Index row = 0; row < c.rows; ++row) {
        const Index at = column * c.leading + row;
        const float kept = beta == 0 ? 0 : beta * load(result, at, c.format);
        store(result, at, c.format, alpha * sums[column * c.rows + row] + kept);
      }
    }
    if (context.workspace_bytes == 0) return;
    spoil(context.gpu.reach(context.workspace, context.workspace_bytes, 1, kGemm, "the workspace"),
          context.workspace_bytes);
  }

  Context context;
  Matrix a, b, c;
  bool a_transposed, b_transposed;
  float alpha, beta;
};

// The rows of cuBLAS's table of types that have fp32 arithmetic.
std::pair<Format, Format> formats_of(cudaDataType a, cudaDataType b, cudaDataType c,
                                     cublasComputeType_t arithmetic) {
  const bool has_ampere_types = gpu_model().capability >= 80;
  require(a == b, kGemm, "A and B differ in type");
  if (a == CUDA_R_32F && c == CUDA_R_32F && arithmetic == CUBLAS_COMPUTE_32F)
    return {Format::f32, Format::f32};
  if (a == CUDA_R_32F && c == CUDA_R_32F && arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32)
    return {has_ampere_types ? Format::tf32 : Format::f32, Format::f32};
  if (a == CUDA_R_16F && (c == a || c == CUDA_R_32F) && arithmetic == CUBLAS_COMPUTE_32F)
    return {Format::f16, c == a ? Format::f16 : Format::f32};
  require(a == CUDA_R_16BF && (c == CUDA_R_16BF || c == CUDA_R_32F) &&
              arithmetic == CUBLAS_COMPUTE_32F && has_ampere_types,
          kGemm, "this mix of types is not supported, or not simulated");
  return {Format::bf16, c == CUDA_R_16BF ? Format::bf16 : Format::f32};
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t a_operation,
                    cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                    const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                    int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                    cublasComputeType_t arithmetic, cublasGemmAlgo_t algorithm) {
  const auto turn = enter();
  const Context& context = Contexts::context(handle, kGemm);
  require(std::min({m, n, k}) > 0, kGemm, "the sizes are {}, {} and {}", m, n, k);
  require(std::max(a_operation, b_operation) <= CUBLAS_OP_C, kGemm, "an operation is unknown");
  require(algorithm == CUBLAS_GEMM_DEFAULT, kGemm, "only the default algorithm is simulated");
  for (const void* factor : {alpha, beta})
    require(factor != nullptr && owner_of(factor) == nullptr, kGemm, "a factor is not on the host");
  const auto [operands, result] = formats_of(a_type, b_type, c_type, arithmetic);
  const bool a_transposed = a_operation != CUBLAS_OP_N;
  const bool b_transposed = b_operation != CUBLAS_OP_N;
  Gemm product{context,
               {"A", a, operands, a_transposed ? k : m, a_transposed ? m : k, lda},
               {"B", b, operands, b_transposed ? n : k, b_transposed ? k : n, ldb},
               {"C", c, result, m, n, ldc},
               a_transposed,
               b_transposed,
               *static_cast<const float*>(alpha),
               *static_cast<const float*>(beta)};
  for (const Matrix* matrix : {&product.a, &product.b, &product.c}) {
    require(matrix->leading >= matrix->rows, kGemm,
            "the leading dimension of {} is {}, which is less than its {} rows", matrix->name,
            matrix->leading, matrix->rows);
    matrix->reach(context.gpu);
    require(!overlap(matrix->address, matrix->bytes(), context.workspace, context.workspace_bytes),
            kGemm, "{} overlaps the workspace", matrix->name);
    require(
        matrix == &product.c || !overlap(matrix->address, matrix->bytes(), c, product.c.bytes()),
        kGemm, "{} overlaps C", matrix->name);
  }
  if (has_fault("products")) product.alpha *= 1.1F;
  own_stream(context.stream, kGemm).run_later(kGemm, [product] { product.run(); });
  return CUBLAS_STATUS_SUCCESS;
}

// It has the rules of a single product, and the results must not overlap.
using Stride = long long;  // NOLINT(google-runtime-int)
cublasStatus_t stacked_gemm(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, Stride a_stride,
                            const void* b, cudaDataType b_type, int ldb, Stride b_stride,
                            const void* beta, void* c, cudaDataType c_type, int ldc,
                            Stride c_stride, int count, cublasComputeType_t arithmetic,
                            cublasGemmAlgo_t algorithm) {
  require(count > 0 && c_stride >= Stride{ldc} * n, kStackedGemm, "{} results lie {} values apart",
          count, c_stride);
  const auto bytes = [](cudaDataType type) { return type == CUDA_R_32F ? 4 : 2; };
  for (int i = 0; i < count; ++i) {
    gemm(handle, a_operation, b_operation, m, n, k, alpha,
         static_cast<const std::byte*>(a) + i * a_stride * bytes(a_type), a_type, lda,
         static_cast<const std::byte*>(b) + i * b_stride * bytes(b_type), b_type, ldb, beta,
         static_cast<std::byte*>(c) + i * c_stride * bytes(c_type), c_type, ldc, arithmetic,
         algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t create(cublasHandle_t* made) {
  *made = Contexts::create("cublasCreate");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(cublasHandle_t handle) {
  Contexts::destroy(handle, "cublasDestroy");
  return CUBLAS_STATUS_SUCCESS;
}

// It also goes back to the library's own workspace.
cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
  const auto turn = enter();
  own_stream(stream, "cublasSetStream");
  Context& context = Contexts::context(handle, "cublasSetStream");
  context.stream = stream;
  context.workspace_bytes = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  const auto turn = enter();
  Context& context = Contexts::context(handle, "cublasSetWorkspace");
  if (bytes > 0) context.gpu.reach(workspace, bytes, 256, "cublasSetWorkspace", "the workspace");
  context.workspace = workspace;
  context.workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_math_mode(cublasHandle_t handle, cublasMath_t mode) {
  const auto turn = enter();
  Contexts::context(handle, "cublasSetMathMode");
  require((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH,
          "cublasSetMathMode", "the mode is not simulated");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t get_version(cublasHandle_t /*handle*/, int* version) {
  *version = CUBLAS_VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

Functions cublas_functions() {
  // The header overloads these two names.
  return {{kGemm, reinterpret_cast<void*>(decltype(decltype(&gemm){cublasGemmEx}){gemm})},
          {kStackedGemm, reinterpret_cast<void*>(decltype(
                             decltype(&stacked_gemm){cublasGemmStridedBatchedEx}){stacked_gemm})},
          LEARNER_STAND_IN(cublasCreate_v2, create),
          LEARNER_STAND_IN(cublasDestroy_v2, destroy),
          LEARNER_STAND_IN(cublasSetStream_v2, set_stream),
          LEARNER_STAND_IN(cublasSetWorkspace_v2, set_workspace),
          LEARNER_STAND_IN(cublasSetMathMode, set_math_mode),
          LEARNER_STAND_IN(cublasGetVersion_v2, get_version)};
}

}  // namespace learner::simulator
