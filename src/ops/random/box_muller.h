// Two independent standard normal numbers from two uniform words.
#pragma once

#include "ops/math/circular_math.h"

namespace widend {

template <class T>
struct NormalPair {
  T first, second;
};

// In float, the logarithm, sine and cosine are short series without branches: they vectorise, and
// give the same bits on every device. Results are within 1e-6 of exact, and reach 6.6 deviations.
WIDEND_INLINE NormalPair<float> box_muller(std::uint32_t radius_bits, std::uint32_t angle_bits) {
  // u = m * 2^e, with m in [sqrt(1/2), sqrt(2)); log(m) = 2 atanh((m - 1) / (m + 1)).
  const float u =
      (static_cast<float>(static_cast<std::int32_t>(radius_bits >> 1)) + 0.5f) * 0x1p-31f;
  const std::int32_t e = (bits_as<std::int32_t>(u) - 0x3f3504f3) >> 23;
  const float m = bits_as<float>(bits_as<std::int32_t>(u) - e * (1 << 23));
  const float s = (m - 1) / (m + 1), s2 = s * s;
  const float log_m =
      2 * s * (1 + s2 * (1.f / 3 + s2 * (1.f / 5 + s2 * (1.f / 7 + s2 * (1.f / 9)))));
  const float radius = std::sqrt(-2 * (static_cast<float>(e) * 0.693147181f + log_m));

  // An angle within pi/4 of zero. Two spare bits then mirror it into the other three quarters.
  const float x = static_cast<float>(static_cast<std::int32_t>(angle_bits | 3)) * 3.65729520e-10f;
  const float x2 = x * x;
  const float sine =
      x * (1 + x2 * (-1.f / 6 + x2 * (1.f / 120 + x2 * (-1.f / 5040 + x2 * (1.f / 362880)))));
  const float cosine =
      1 + x2 * (-1.f / 2 + x2 * (1.f / 24 + x2 * (-1.f / 720 + x2 * (1.f / 40320))));
  const float along = bits_as<float>(bits_as<std::uint32_t>(radius * cosine) ^ angle_bits << 31);
  const float across = radius * sine;
  const bool swap = angle_bits & 2;
  return {swap ? across : along, swap ? along : across};
}

WIDEND_INLINE NormalPair<double> box_muller(std::uint64_t radius_bits, std::uint64_t angle_bits) {
  // Bits under the exponent of 1 make a number in [1, 2).
  const auto unit = [](std::uint64_t bits) {
    return bits_as<double>(bits >> 12 | 1023ull << 52) - 1;
  };
  const double radius = std::sqrt(-2 * math::log(1 - unit(radius_bits)));
  const double half_turns = 2 * unit(angle_bits);
  return {radius * math::sin_pi(half_turns + 0.5), radius * math::sin_pi(half_turns)};
}

}  // namespace widend
