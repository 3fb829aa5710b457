// cuBLAS, loaded on first use so that importing needs neither it nor its headers.
#pragma once

#include "cuda/gpu.h"

namespace widend::cuda {

// A row-major matrix.
struct BlasMatrix {
  const void* data;
  index_t stride;
  bool transposed;
};

// out (m x n) = a (m x k) b (k x n). `out` has the factors' dtype, or float32 for 16-bit factors.
void blas_gemm(Gpu& gpu, const Array& out, DType dtype, index_t k, BlasMatrix a, BlasMatrix b);

}  // namespace widend::cuda
