// The 16-bit and 8-bit float types. They only store: arithmetic happens in float.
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

// An 8-bit float with kFraction bits of fraction. Without kHasInfinity, the largest exponent holds
// numbers too, but for one NaN, which is also what a value beyond the range becomes.
template <int kFraction, bool kHasInfinity>
struct Float8 {
  static constexpr int kDropped = 23 - kFraction, kBias = (64 >> kFraction) - 1;
  static constexpr std::uint32_t kOverflow = kHasInfinity ? 0x80 - (1 << kFraction) : 0x7f;
  static constexpr std::uint32_t kNan = kHasInfinity ? kOverflow | 1 << (kFraction - 1) : 0x7f;

  std::uint8_t bits;

  WIDEND_INLINE static Float8 from(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7fffffff;
    const std::uint32_t normal =
        (size - ((127u - kBias) << 23) + (1u << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >>
        kDropped;
    // Floats near `base` are as far apart as the subnormals, so the addition does the rounding.
    constexpr std::uint32_t base = (128u - kBias + kDropped) << 23;
    const std::uint32_t tiny =
        bits_as<std::uint32_t>(bits_as<float>(size) + bits_as<float>(base)) - base;
    const std::uint32_t finite = size < (128u - kBias) << 23 ? tiny : normal;
    const std::uint32_t rounded = size > 0x7f800000    ? kNan
                                  : finite < kOverflow ? finite
                                                       : kOverflow;
    return {static_cast<std::uint8_t>((all >> 24 & 0x80) | rounded)};
  }

  WIDEND_INLINE float value() const {
    const std::uint32_t size = bits & 0x7fu;
    constexpr float kStep = 1.f / (1 << (kBias - 1 + kFraction));
    const auto tiny = bits_as<std::uint32_t>(static_cast<float>(bits & 0x7f) * kStep);
    const std::uint32_t normal = (size << kDropped) + ((127u - kBias) << 23);
    const std::uint32_t special = kHasInfinity && size == kOverflow ? 0x7f800000 : 0x7fc00000;
    const std::uint32_t rest = size >= kOverflow ? special : normal;
    return bits_as<float>((bits & 0x80u) << 24 | (size < 1 << kFraction ? tiny : rest));
  }
};

using float8_e4m3fn = Float8<3, false>;
using float8_e5m2 = Float8<2, true>;

// Narrows towards zero and sets the last bit if anything was lost. Rounding that float to 16 bits
// gives what rounding the double would; two roundings to nearest would not.
WIDEND_INLINE float narrow_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const bool overshot = __builtin_fabs(nearest) > __builtin_fabs(value);
  const bool inexact = nearest != value;
  return bits_as<float>((bits_as<std::uint32_t>(nearest) - overshot) | inexact);
}

}  // namespace widend
