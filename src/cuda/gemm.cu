// Matrix products.
#include "cuda/cublas.h"
#include "cuda/launch.h"

namespace widend::cuda {
namespace {

// cuBLAS adds in float32; across steps of this depth we add in float64.
constexpr index_t kMaxDepth = 1 << 20;

struct Accumulate {
  double* total;
  const float* part;

  __device__ void operator()(index_t i) const { total[i] += part[i]; }
};

// A factor from depth `first` on. `depth_first` says that its rows are the summed axis.
BlasMatrix from_depth(const Factor& factor, bool depth_first, index_t first) {
  const index_t stride = factor.matrix.shape()[1];
  const index_t offset = depth_first ? first * stride : first;
  return {factor.matrix.data() + offset * size_of(factor.matrix.dtype()), stride,
          factor.transposed};
}

}  // namespace

void Gpu::gemm(const Array& out, const Factor& a, const Factor& b) {
  if (a.matrix.size() == 0 || b.matrix.size() == 0) return zero(out);
  const index_t k = a.matrix.shape()[a.transposed ? 0 : 1];
  const auto step = [&](const Array& into, index_t first, index_t depth) {
    blas_gemm(*this, into, out.dtype(), depth, from_depth(a, a.transposed, first),
              from_depth(b, !b.transposed, first));
  };
  if (k <= kMaxDepth || out.dtype() == DType::float64) return step(out, 0, k);

  const Array part = scratch(out.shape(), DType::float32);
  const Array total = Array::zeros({out.shape(), DType::float64}, out.context());
  for (index_t first = 0; first < k; first += kMaxDepth) {
    step(part, first, lesser(kMaxDepth, k - first));
    launch(*this, out.size(), Accumulate{total.writable<double>(), part.data<float>()});
  }
  convert(out, total);
}

}  // namespace widend::cuda
