// The arithmetic of weighted segment sums, which is the same on every device.
#pragma once

#include "widend/dtype.h"

namespace widend {

// Long sums are cut into pieces of this many terms, counted from their start, and the pieces' sums
// are added in double. That keeps them accurate and lets threads share one, in a fixed order.
inline constexpr index_t kPieceTerms = 256;

enum class SegmentMode { sum, mean, sqrtn };

// What the sum of a segment of `length` > 0 terms is divided by.
template <class T>
WIDEND_INLINE T segment_divisor(SegmentMode mode, index_t length) {
  const auto count = static_cast<double>(length);
  return static_cast<T>(mode == SegmentMode::mean    ? count
                        : mode == SegmentMode::sqrtn ? __builtin_sqrt(count)
                                                     : 1.0);
}

// Calls body<T>() with the type that stores a float dtype.
template <class Body>
[[gnu::always_inline]] constexpr decltype(auto) with_float(DType dtype, Body&& body) {
  if (dtype == DType::float64) return body.template operator()<double>();
  if (dtype == DType::float16) return body.template operator()<float16>();
  if (dtype == DType::bfloat16) return body.template operator()<bfloat16>();
  return body.template operator()<float>();
}

}  // namespace widend
