#include "backend/cuda/blas.hpp"

#include "backend/cuda/libraries.hpp"
#include "base/error.hpp"

namespace learner::backend::cuda {
namespace {

void check_blas(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("{} failed: {}", call, LEARNER_LOADED(cublasGetStatusString)(status));
}

cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

cudaDataType data_type(compiler::ElementType type) {
  if (type == compiler::ElementType::f16) return CUDA_R_16F;
  return type == compiler::ElementType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

Gemm gemm() {
  static const auto found =
      reinterpret_cast<decltype(Gemm{cublasGemmEx})>(find_function("cublasGemmEx"));
  return found;
}

StackedGemm stacked_gemm() {
  static const auto found = reinterpret_cast<decltype(StackedGemm{cublasGemmStridedBatchedEx})>(
      find_function("cublasGemmStridedBatchedEx"));
  return found;
}

}  // namespace

Blas::Blas(cudaStream_t stream, compiler::Precision precision)
    : arithmetic_(precision == compiler::Precision::fp32 ? CUBLAS_COMPUTE_32F
                                                         : CUBLAS_COMPUTE_32F_FAST_TF32) {
  cublasHandle_t handle = nullptr;
  check_blas(LEARNER_LOADED(cublasCreate)(&handle), "cublasCreate");
  handle_.reset(handle);
  check_blas(LEARNER_LOADED(cublasSetStream)(handle, stream), "cublasSetStream");
  // Otherwise the partial sums of a narrow result may be rounded to its type.
  check_blas(
      LEARNER_LOADED(cublasSetMathMode)(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
      "cublasSetMathMode");
}

int Blas::version() const {
  int version = 0;
  check_blas(LEARNER_LOADED(cublasGetVersion)(handle_.get(), &version), "cublasGetVersion");
  return version;
}

// cuBLAS is column-major and so sees each matrix transposed: it computes y' = b' a'.
void Blas::multiply(const ops::MatMul::Params& params, const compiler::Arguments& arguments) const {
  const float one = 1;
  const float zero = 0;
  const auto rows = static_cast<int>(params.rows);
  const auto columns = static_cast<int>(params.columns);
  const auto depth = static_cast<int>(params.depth);
  const auto a_stride = static_cast<int>(params.a_stride());
  const auto b_stride = static_cast<int>(params.b_stride());
  const void* a = arguments.inputs[0].data;
  const void* b = arguments.inputs[1].data;
  void* y = arguments.outputs[0].data;
  const cudaDataType operands = data_type(params.types.operands);
  const cudaDataType result = data_type(params.types.result);
  const cublasComputeType_t arithmetic = operands == CUDA_R_32F ? arithmetic_ : CUBLAS_COMPUTE_32F;
  check_blas(
      LEARNER_LOADED(cublasSetWorkspace)(handle_.get(), arguments.scratch, arguments.scratch_bytes),
      "cublasSetWorkspace");
  if (params.matrices == 1) {
    return check_blas(
        gemm()(handle_.get(), operation(params.b_transposed), operation(params.a_transposed),
               columns, rows, depth, &one, b, operands, b_stride, a, operands, a_stride, &zero, y,
               result, columns, arithmetic, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  }
  check_blas(stacked_gemm()(handle_.get(), operation(params.b_transposed),
                            operation(params.a_transposed), columns, rows, depth, &one, b, operands,
                            b_stride, params.depth * params.columns, a, operands, a_stride,
                            params.rows * params.depth, &zero, y, result, columns,
                            params.rows * params.columns, static_cast<int>(params.matrices),
                            arithmetic, CUBLAS_GEMM_DEFAULT),
             "cublasGemmStridedBatchedEx");
}

void Blas::destroy(cublasHandle_t handle) {
  release_quietly([&] { LEARNER_LOADED(cublasDestroy)(handle); });
}

}  // namespace learner::backend::cuda
