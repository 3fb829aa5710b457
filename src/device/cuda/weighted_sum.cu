#include "device/cuda/weighted_sum.h"

namespace widend::cuda {
namespace {

template <class Stored, int kCount>
struct CsrTimesTable {
  using T = Compute<Stored>;

  const Stored* table;
  index_t rows, width;
  const index_t *starts, *ids;
  const T* weights;
  void* out;

  __device__ void operator()(index_t i) const {
    const index_t segment = i * kCount / width, column = i * kCount - segment * width;
    const WeightedSum<T, kCount> sum(starts[segment], starts[segment + 1],
                                     WeightedIds<T, index_t>{ids, weights, rows},
                                     PackedColumns<Stored, kCount>{table + column, width});
    sum.template write<Stored>(out, i, SegmentMode::sum);
  }
};

template <class Stored, int kCount>
void launch_csr_times(const Gpu& gpu, const Array& out, const SparseParts& csr,
                      const Array& table) {
  launch(gpu, out.size() / kCount,
         CsrTimesTable<Stored, kCount>{table.data<Stored>(), table.shape()[0], table.shape()[1],
                                       csr.indptr.data<index_t>(), csr.indices.data<index_t>(),
                                       csr.values.data<Compute<Stored>>(), out.writable()});
}

}  // namespace

void Gpu::weighted_segment_sum(const Array& out, const SparseParts& csr, const Array& table) {
  const index_t alignment =
      common_alignment(table.shape()[1] * size_of(table.dtype()), table.data(), out.data());
  with_float(table.dtype(), [&]<class Stored>() {
    with_packed_columns<Stored>(
        alignment, [&]<int kCount>() { launch_csr_times<Stored, kCount>(*this, out, csr, table); });
  });
}

}  // namespace widend::cuda
