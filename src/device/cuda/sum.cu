// Sums along an axis.
#include "device/cuda/reduce_axis.h"

namespace widend::cuda {

void Gpu::sum(const Array& out, const Array& in) {
  if (out.size() == 0) return;
  constexpr index_t kTermsPerThread = 256;
  const index_t outer = in.shape()[0], inner = in.shape()[2];
  const index_t piece = kTermsPerThread * kBlockThreads / power_of_two_for(inner, kWarpThreads);
  const index_t pieces = ceil_div(in.shape()[1], piece);
  const Array sums = pieces <= 1 ? out : scratch({outer, pieces, inner}, wide_dtype(in.dtype()));
  with_type(in.dtype(),
            [&]<class T>() { reduce<T>(*this, Adding<T>(), ReduceJob(sums, in, piece)); });
  if (pieces > 1) sum(out, sums);
}

}  // namespace widend::cuda
