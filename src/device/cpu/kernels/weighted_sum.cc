#include "device/cpu/kernels/weighted_sum.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

template <class T>
struct FloatReader {
  using Out = T;
  static constexpr index_t kBits = 8 * sizeof(T);

  WIDEND_INLINE FloatReader(const std::byte* row, index_t) : row(reinterpret_cast<const T*>(row)) {}

  WIDEND_INLINE static index_t bytes_through(index_t end, index_t) { return end * sizeof(T); }

  template <index_t kLanes>
  WIDEND_INLINE auto at(index_t column) const {
    return load_lanes<kLanes>(row + column);
  }

  const T* row;
};

}  // namespace

bool locate(const std::byte** __restrict addresses, DType dtype, const void* ids, index_t count,
            const std::byte* table, index_t rows, index_t row_bytes) {
  const auto run = [=](const auto* __restrict list) {
    index_t outside = 0;
    for (index_t i = 0; i < count; ++i) {
      const index_t id = list[i], bad = (id < 0) | (id >= rows);
      addresses[i] = table + (id & (bad - 1)) * row_bytes;
      outside |= bad;
    }
    return outside == 0;
  };
  return dtype == DType::int64 ? run(static_cast<const index_t*>(ids))
                               : run(static_cast<const int*>(ids));
}

void weighted_segment_sum(const WeightedSums& job) {
  with_float(job.dtype, [&]<class T>() { sum_weighted_rows<FloatReader<T>>(job); });
}

}  // namespace widend::cpu::WIDEND_ISA
