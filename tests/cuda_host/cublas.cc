// cuBLAS's handles and matrix product, checking their arguments as it does.
#include <cuda_runtime.h>

#include "widend/dtype.h"

namespace {

using widend::cast;
using widend::index_t;

constexpr int kNotInitialized = 1, kInvalidValue = 7, kExecutionFailed = 13;

// Column-major, with `rows` in use of each `stride`.
struct Matrix {
  const void* data;
  cudaDataType type;
  index_t rows, columns, stride;

  template <class Body>
  auto visit(const Body& body) const {
    void* start = const_cast<void*>(data);
    if (type == CUDA_R_32F) return body(static_cast<float*>(start));
    if (type == CUDA_R_64F) return body(static_cast<double*>(start));
    if (type == CUDA_R_16F) return body(static_cast<widend::float16*>(start));
    return body(static_cast<widend::bfloat16*>(start));
  }
  void advance(index_t elements) {
    visit([&](auto* start) { data = start + elements; });
  }
  bool is_valid() const {
    const index_t element = visit([](auto* start) { return index_t{sizeof *start}; });
    return stride >= rows && standin::is_allocated(data, ((columns - 1) * stride + rows) * element);
  }
};

// Sums in `Real` one term at a time, so it loses at least as much precision as the real one.
template <class Real>
void multiply(const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b, const Matrix& c,
              index_t depth, const void* alpha) {
  a.visit([&]<class T>(const T* left) {
    const T* right = static_cast<const T*>(b.data);
    for (index_t j = 0; j < c.columns; ++j) {
      for (index_t i = 0; i < c.rows; ++i) {
        Real sum = 0;
        for (index_t k = 0; k < depth; ++k) {
          sum += cast<Real>(left[transpose_a ? i * a.stride + k : k * a.stride + i]) *
                 cast<Real>(right[transpose_b ? k * b.stride + j : j * b.stride + k]);
        }
        sum *= *static_cast<const Real*>(alpha);
        c.visit([&]<class Out>(Out* out) { out[j * c.stride + i] = cast<Out>(sum); });
      }
    }
  });
}

template <class Real>
bool is_zero(const void* number) {
  return *static_cast<const Real*>(number) == 0;
}

}  // namespace

extern "C" {

int standin_current_device();

// A handle remembers the device on which it was made.
int cublasCreate_v2(int** handle) {
  *handle = new int(standin_current_device());
  return 0;
}

int cublasSetMathMode(int* handle, int mode) { return handle && mode == 16 ? 0 : kInvalidValue; }

int cublasGemmStridedBatchedEx_64(int* handle, int transpose_a, int transpose_b, index_t m,
                                  index_t n, index_t k, const void* alpha, const void* a_data,
                                  cudaDataType a_type, index_t lda, long long a_step,
                                  const void* b_data, cudaDataType b_type, index_t ldb,
                                  long long b_step, const void* beta, void* c_data,
                                  cudaDataType c_type, index_t ldc, long long c_step, index_t count,
                                  int compute, int algorithm) {
  standin::count(standin::kLibraryCalls);
  if (*handle != standin_current_device()) return kNotInitialized;
  Matrix a{a_data, a_type, transpose_a ? k : m, transpose_a ? m : k, lda};
  Matrix b{b_data, b_type, transpose_b ? n : k, transpose_b ? k : n, ldb};
  Matrix c{c_data, c_type, m, n, ldc};
  const bool wide = a_type == CUDA_R_64F;
  const cudaError_t status = standin::on_device([&] {
    const bool valid = a_type == b_type && (c_type == a_type || (c_type == CUDA_R_32F && !wide)) &&
                       compute == (wide ? 70 : 68) && algorithm == -1 &&
                       (wide ? is_zero<double> : is_zero<float>)(beta);
    for (index_t i = 0; i < count; ++i, a.advance(a_step), b.advance(b_step), c.advance(c_step)) {
      if (!valid || !a.is_valid() || !b.is_valid() || !c.is_valid()) return cudaErrorInvalidValue;
      (wide ? multiply<double> : multiply<float>)(a, transpose_a, b, transpose_b, c, k, alpha);
    }
    return cudaSuccess;
  });
  return status == cudaSuccess             ? 0
         : status == cudaErrorInvalidValue ? kInvalidValue
                                           : kExecutionFailed;
}
}
