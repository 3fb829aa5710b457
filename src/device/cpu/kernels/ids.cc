// Reading ids of any dtype, a block at a time, so that later kernels know only int64 rows.
#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

template <class T>
void widen(index_t* __restrict out, const T* __restrict ids, index_t count) {
  if constexpr (kIsFloat<T>) {
    // Floats convert to int32 in vectors, but to int64 only one by one.
    std::int32_t large = 0;
    for (index_t i = 0; i < count; ++i) {
      const auto value = cast<Compute<T>>(ids[i]);
      const bool small = (value > -0x1p31f) & (value < 0x1p31f);
      large |= !small;
      out[i] = static_cast<std::int32_t>(small ? value : 0);
    }
    if (!large) return;
  }
  for (index_t i = 0; i < count; ++i) out[i] = to_id(ids[i]);
}

void widen(index_t* out, DType dtype, const void* ids, index_t first, index_t count) {
  with_stored_type(dtype,
                   [&]<class T>() { widen(out, static_cast<const T*>(ids) + first, count); });
}

}  // namespace

void resolve(index_t* rows, DType dtype, const void* ids, index_t count, IdRule rule) {
  widen(rows, dtype, ids, 0, count);
  if (rule.wrap) {
    for (index_t i = 0; i < count; ++i) rows[i] = rule.unless_padding(rule.wrapped(rows[i]));
  } else {
    for (index_t i = 0; i < count; ++i) rows[i] = rule.unless_padding(rule.clipped(rows[i]));
  }
}

index_t find_outside(DType dtype, const void* ids, index_t count, index_t low, index_t high) {
  constexpr index_t kBlock = 512;
  index_t block[kBlock];
  for (index_t first = 0; first < count; first += kBlock) {
    const index_t length = min(kBlock, count - first);
    widen(block, dtype, ids, first, length);
    index_t outside = 0;
    for (index_t i = 0; i < length; ++i) outside |= (block[i] < low) | (block[i] > high);
    for (index_t i = 0; outside; ++i) {
      if (block[i] < low || block[i] > high) return first + i;
    }
  }
  return count;
}

}  // namespace widend::cpu::WIDEND_ISA
