#pragma once

#include <cublas_v2.h>

#include "backend/cuda/cuda.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::backend::cuda {

// The header overloads cublasGemmEx and cublasGemmStridedBatchedEx; the library has the ones that
// take a cublasComputeType_t.
using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*,
                                cudaDataType, int, const void*, void*, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
using Stride = long long;  // NOLINT(google-runtime-int)
using StackedGemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                       int, int, const void*, const void*, cudaDataType, int,
                                       Stride, const void*, cudaDataType, int, Stride, const void*,
                                       void*, cudaDataType, int, Stride, int, cublasComputeType_t,
                                       cublasGemmAlgo_t);

// Runs matmuls on one stream.
class Blas {
 public:
  Blas(cudaStream_t stream, compiler::Precision precision);

  void multiply(const ops::MatMul::Params& params, const compiler::Arguments& arguments) const;

  int version() const;

 private:
  static void destroy(cublasHandle_t handle);

  Owned<cublasHandle_t, destroy> handle_;
  cublasComputeType_t arithmetic_;  // For fp32 operands.
};

}  // namespace learner::backend::cuda
