// Matrix products and triangular systems. cuBLAS is column-major, so it sees each matrix
// transposed.
#include "device/cuda/cublas.h"

#include "device/blas_scalars.h"
#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

// These values, and the types of the arguments below, are from cublas_api.h.
constexpr int kAllocationFailed = 3, kComputeFloat32 = 68, kComputeFloat64 = 70;
constexpr int kDefaultAlgorithm = -1, kNoReducedPrecisionReduction = 16, kNonUnitDiagonal = 0;

// cuBLAS adds in float32; across steps of this depth we add in float64.
constexpr index_t kMaxDepth = 1 << 20;

Library& cublas = *new Library("cuBLAS", WIDEND_CUBLAS_NAME, kAllocationFailed);

// The products over `depth` steps of the summed axis, from `first`. `out` has the factors' dtype,
// or float32 for 16-bit factors.
void multiply(Gpu& gpu, const Array& out, const MatrixOperand& a, const MatrixOperand& b,
              BlasNumber alpha, index_t first, index_t depth) {
  const DType dtype = a.matrix.dtype();
  const index_t m = out.shape()[1], n = out.shape()[2];
  const index_t a_stride = a.matrix.shape()[2], b_stride = b.matrix.shape()[2];
  const std::byte* left = a.matrix.data() + first * (a.transposed ? a_stride : 1) * size_of(dtype);
  const std::byte* right = b.matrix.data() + first * (b.transposed ? 1 : b_stride) * size_of(dtype);
  call_cublas(gpu, "cublasGemmStridedBatchedEx_64", int{b.transposed}, int{a.transposed}, n, m,
              depth, alpha.as(dtype), right, type_of(dtype), b_stride,
              b.matrix.shape()[1] * b_stride, left, type_of(dtype), a_stride,
              a.matrix.shape()[1] * a_stride, blas_number(dtype, 0), out.writable(),
              type_of(out.dtype()), n, m * n, out.shape()[0],
              dtype == DType::float64 ? kComputeFloat64 : kComputeFloat32, kDefaultAlgorithm);
}

struct Accumulate {
  double* total;
  const float* part;

  __device__ void operator()(index_t i) const { total[i] += part[i]; }
};

struct ListAddresses {
  const std::byte** list;
  const std::byte* first;
  index_t step;

  __device__ void operator()(index_t i) const { list[i] = first + i * step; }
};

}  // namespace

Library& cublas_library() { return cublas; }

void* cublas_handle(Gpu& gpu) {
  return cublas.handle(gpu, [&](void** handle) {
    cublas.call(gpu, "cublasCreate_v2", handle);
    cublas.call(gpu, "cublasSetMathMode", *handle, kNoReducedPrecisionReduction);
  });
}

cudaDataType type_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::float32 ? CUDA_R_32F : CUDA_R_64F;
}

Array addresses_of(const Gpu& gpu, const Array& stack) {
  const index_t count = stack.shape()[0];
  const Array list = gpu.scratch({count}, DType::int64);
  launch(gpu, count,
         ListAddresses{list.writable<const std::byte*>(), stack.data(), stack.bytes() / count});
  return list;
}

void Gpu::gemm(const Array& out, const MatrixOperand& a, const MatrixOperand& b, double alpha) {
  if (a.matrix.size() == 0 || b.matrix.size() == 0) return zero(out);
  const index_t k = a.matrix.shape()[a.transposed ? 1 : 2];
  if (k <= kMaxDepth || out.dtype() == DType::float64)
    return multiply(*this, out, a, b, BlasNumber(alpha), 0, k);

  const Array part = scratch(out.shape(), DType::float32);
  const Array total = Array::zeros({out.shape(), DType::float64}, out.context());
  for (index_t first = 0; first < k; first += kMaxDepth) {
    multiply(*this, part, a, b, BlasNumber(alpha), first, min(kMaxDepth, k - first));
    launch(*this, out.size(), Accumulate{total.writable<double>(), part.data<float>()});
  }
  convert(out, total);
}

void Gpu::solve(const Array& b, const TriangularOperand& a) {
  if (b.size() == 0) return;
  const index_t count = b.shape()[0], rows = b.shape()[1], columns = b.shape()[2];
  const index_t side = a.matrix.shape()[2];
  const auto trsm = [&](const char* form, const void* triangles, void* systems, auto... more) {
    // The side is 1 for the right, and the triangle 1 for the upper one.
    call_cublas(*this, cat("cublas", precision_letter(b.dtype()), "trsm", form), int{!a.right},
                int{a.lower}, int{a.transposed}, kNonUnitDiagonal, columns, rows,
                blas_number(b.dtype(), 1), triangles, side, systems, columns, more...);
  };
  const index_t step = side <= kSmallSide && b.size() / count <= INT32_MAX ? kMostBatched : 1;
  b.writable();
  for (index_t first = 0; first < count; first += step) {
    const index_t last = min(count, first + step);
    const Array triangles = a.matrix.rows(first, last), systems = b.rows(first, last);
    if (last - first == 1) {
      trsm("_v2_64", triangles.data(), systems.writable());
    } else {
      trsm("Batched_64", addresses_of(*this, triangles).data(),
           addresses_of(*this, systems).writable(), last - first);
    }
  }
}

}  // namespace widend::cuda
