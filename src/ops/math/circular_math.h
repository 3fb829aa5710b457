// Circular functions and their inverses, in the manner of real_math.h. The float32 forms are worked
// out in double and rounded once.
#pragma once

#include "ops/math/real_math.h"

namespace widend::math {
namespace wide {

// sin(pi * r), for |r| up to 1/2.
template <class T>
WIDEND_INLINE double sin_of_turn(double r) {
  if constexpr (sizeof(T) == 4) {
    return r * in_pairs(r * r, 3.1415926535360037, -5.167712764562279, 2.5501633167925433,
                        -0.5992521718749432, 0.08205027487045821, -7.02817000411568e-3);
  }
  return r * in_pairs(r * r, kPi, -5.167712780049969, 2.5501640398773002, -0.5992645293189403,
                      0.08214588657302717, -7.370430505217146e-3, 4.662998126284068e-4,
                      -2.1903487684769023e-5, 7.697726639610672e-7);
}

// x / pi as a sum, but for an even number. It takes two runs of 28 bits of 1 / pi, whose products
// with x are exact, and then the rest. Earlier runs would only add even numbers.
struct HalfTurns {
  double high, middle, low;

  WIDEND_INLINE explicit HalfTurns(double x) {
    const double size = std::fabs(x);
    const auto by_size = [size](double first, double second, double third, double fourth) {
      const double small = size < 0x1p52 ? first : second, large = size < 0x1p108 ? third : fourth;
      return size < 0x1p80 ? small : large;
    };
    high = x * by_size(0x1.45f306cp-2, 0x1.c9c8828p-30, 0x1.29fc274p-57, 0x1.7d1f534p-85);
    high -= 2 * std::rint(high / 2);
    middle = x * by_size(0x1.c9c8828p-30, 0x1.29fc274p-57, 0x1.7d1f534p-85, 0x1.bb81b6cp-114);
    low = x * by_size(0x1.29fc2757d1f53p-57, 0x1.7d1f534ddc0dbp-85, 0x1.bb81b6c52b328p-114,
                      0x1.4acc9e21c821p-144);
  }

  // sin(x + pi * ahead).
  WIDEND_INLINE double sine(double ahead) const {
    const double shifted = high + middle + (low + ahead) + kRounder;
    const double value = sin_of_turn<float>(high - (shifted - kRounder - ahead) + middle + low);
    return bits_as<double>(bits_as<std::uint64_t>(value) ^ bits_as<std::uint64_t>(shifted) << 63);
  }
};

// The angle of a point in the first quadrant, to 30 bits.
WIDEND_INLINE double angle(double across, double up) {
  const bool steep = up > across;
  const double t = (steep ? across : up) / (steep ? up : across);
  const double value =
      t * in_pairs(t * t, 0.9999999995535376, -0.33333322488911593, 0.19999558100363982,
                   -0.14278576024807985, 0.1105077127584966, -0.08785043282362845,
                   0.06685281517877424, -0.04392841073326746, 0.021912945865448393,
                   -7.030669470424213e-3, 1.057607438057242e-3);
  return steep ? kPi / 2 - value : value;
}

}  // namespace wide

// sin(pi * x).
WIDEND_INLINE double sin_pi(double x) {
  const double r = x - 2 * std::rint(x / 2), size = std::fabs(r);
  return std::copysign(wide::sin_of_turn<double>(size > 0.5 ? 1 - size : size), r);
}

WIDEND_INLINE double sin(double x) { return std::sin(x); }
WIDEND_INLINE float sin(float x) {
  const auto value = static_cast<float>(wide::HalfTurns(x).sine(0));
  return x == 0 ? x : value;
}

WIDEND_INLINE double cos(double x) { return std::cos(x); }
WIDEND_INLINE float cos(float x) { return static_cast<float>(wide::HalfTurns(x).sine(0.5)); }

WIDEND_INLINE double tan(double x) { return std::tan(x); }
WIDEND_INLINE float tan(float x) {
  const wide::HalfTurns turns(x);
  const auto value = static_cast<float>(turns.sine(0) / turns.sine(0.5));
  return x == 0 ? x : value;
}

WIDEND_INLINE double asin(double x) { return std::asin(x); }
WIDEND_INLINE float asin(float x) {
  const double value = wide::angle(std::sqrt(1 - double{x} * x), std::fabs(x));
  return std::copysign(static_cast<float>(value), x);
}

WIDEND_INLINE double acos(double x) { return std::acos(x); }
WIDEND_INLINE float acos(float x) {
  const double value = wide::angle(std::fabs(x), std::sqrt(1 - double{x} * x));
  return static_cast<float>(x < 0 ? kPi - value : value);
}

WIDEND_INLINE double atan(double x) { return std::atan(x); }
WIDEND_INLINE float atan(float x) {
  return std::copysign(static_cast<float>(wide::angle(1, std::fabs(x))), x);
}

}  // namespace widend::math
