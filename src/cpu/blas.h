// The host program's BLAS, loaded on first use.
#pragma once

#include "widend/dtype.h"
#include "widend/runtime.h"

namespace widend::cpu {

// Holds OpenBLAS to one thread while it exists, so that our threads can each call it. Two pools
// taking turns would spin against each other after every call.
class BlasSession {
 public:
  BlasSession();
  BlasSession(const BlasSession&) = delete;
  ~BlasSession();

  // False for a BLAS whose threads we cannot hold; call that one from a single thread.
  bool single_threaded() const;

  // A row-major matrix whose extents and row stride all fit in 32 bits.
  struct Matrix {
    const void* data;
    index_t stride;
    bool transposed;
  };

  // c (m x n) = a (m x k) b (k x n), in float32 or float64.
  void gemm(DType dtype, index_t m, index_t n, index_t k, Matrix a, Matrix b, void* c,
            index_t c_stride) const;
};

}  // namespace widend::cpu
