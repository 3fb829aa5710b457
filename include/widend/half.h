// The two 16-bit float types. They only store: arithmetic happens in float.
#pragma once

#include "widend/base.h"

namespace widend {

template <class To, class From>
WIDEND_INLINE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, value);
}

// Conversions round to nearest, ties to even, and have no branches so that loops vectorise.
struct float16 {
  std::uint16_t bits;

  WIDEND_INLINE static float16 from(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7fffffff;
    const std::uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // Floats near 0.5 are 2^-24 apart, as float16 subnormals are, so the addition does the
    // rounding.
    const std::uint32_t tiny = bits_as<std::uint32_t>(bits_as<float>(size) + 0.5f) - 0x3f000000;
    const std::uint32_t huge = size > 0x7f800000 ? 0x7e00 | (size >> 13 & 0x3ff) : 0x7c00;
    const std::uint32_t rounded = size >= 0x47800000 ? huge : size < 0x38800000 ? tiny : normal;
    return {static_cast<std::uint16_t>((all >> 16 & 0x8000) | rounded)};
  }

  WIDEND_INLINE float value() const {
    const std::int32_t size = bits & 0x7fff;
    const auto tiny = bits_as<std::int32_t>(static_cast<float>(size) * 0x1p-24f);
    const std::int32_t rest = (size << 13) + ((size >= 0x7c00 ? 224 : 112) << 23);
    return bits_as<float>((bits & 0x8000) << 16 | (size < 0x400 ? tiny : rest));
  }
};

struct bfloat16 {
  std::uint16_t bits;

  WIDEND_INLINE static bfloat16 from(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t rounded = value != value ? all | 0x400000 : all + 0x7fff + (all >> 16 & 1);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  WIDEND_INLINE float value() const { return bits_as<float>(std::uint32_t{bits} << 16); }
};

// Narrows towards zero and sets the last bit if anything was lost. Rounding that float to 16 bits
// gives what rounding the double would; two roundings to nearest would not.
WIDEND_INLINE float narrow_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const bool overshot = __builtin_fabs(nearest) > __builtin_fabs(value);
  const bool inexact = nearest != value;
  return bits_as<float>((bits_as<std::uint32_t>(nearest) - overshot) | inexact);
}

}  // namespace widend
