// How a dry run of an update finds that it would leave a value that is not finite, on any device.
#pragma once

#include "bags/common/optimizers.h"

namespace widend {

// The factor that makes a weight infinite just where storing it as `dtype` would.
template <class T>
WIDEND_INLINE T overflow_factor(DType dtype) {
  return dtype == DType::float16 ? 0x1.001002p112f : dtype == DType::bfloat16 ? 0x1.008042p0f : 1;
}

// `row` has been updated. Its `residue` is 0 unless one of the sums that the optimizer took was not
// finite: dividing by an infinite norm or mean square would give a finite step, but a wrong one.
template <class Row, class T>
WIDEND_INLINE bool has_overflowed(const Row& row, const Hyperparameters<T>& r, DType dtype) {
  const T factor = overflow_factor<T>(dtype), zero = 0;
  const T columns = row.own_sum(
      [&](const auto& c) { return c.w * factor * zero + c.m * zero + c.v * r.unbias2 * zero; });
  return columns + row.v * r.unbias2 * zero + row.residue != 0;
}

}  // namespace widend
