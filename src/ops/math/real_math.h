// Exponentials, logarithms and what is made of them. Only fmod's float32 form has a branch, so
// loops over them vectorise, and they give the same bits on every device. The polynomials are
// minimax fits, and the errors are listed in docs/from-mxnet.md.
#pragma once

#include <cmath>

#include "widend/dtype.h"

namespace widend::math {

inline constexpr double kPi = 3.14159265358979323846;
inline constexpr float kInfinity = __builtin_huge_valf();

// The coefficients go from the constant upwards.
template <class T, class... Rest>
WIDEND_INLINE T polynomial([[maybe_unused]] T x, T constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return constant + x * polynomial(x, rest...);
  }
}

// The same in powers of x^2, which halves the chain of steps that wait for each other.
template <class T, class... Rest>
WIDEND_INLINE T in_pairs(T x, T constant, T linear, Rest... rest) {
  if constexpr (sizeof...(rest) < 2) {
    return polynomial(x, constant, linear, rest...);
  } else {
    return (constant + x * linear) + (x * x) * in_pairs(x, rest...);
  }
}

// For T = double, these two are within a unit in the last place. For T = float they have 30 good
// bits, so that a short formula of them can be rounded to float just once.
namespace wide {

inline constexpr double kLn2High = 0x1.62e42fefa2p-1, kLn2Low = 0x1.9ef35793c7673p-41;
inline constexpr double kLn2 = kLn2High + kLn2Low, kLog2e = 1.4426950408889634;

// Adding this leaves the nearest integer in the low bits.
inline constexpr double kRounder = 0x1.8p52;

// exp(x) is (1 + excess) * 2^n, with n in the low bits of `whole`.
template <class T>
struct Exponential {
  std::uint64_t whole;
  double excess;

  WIDEND_INLINE explicit Exponential(double x) {
    constexpr double kBound = sizeof(T) == 4 ? 120 : 750;
    const double raised = x < -kBound ? -kBound : x, bounded = raised > kBound ? kBound : raised;
    const double shifted = bounded * kLog2e + kRounder, n = shifted - kRounder;
    whole = bits_as<std::uint64_t>(shifted);
    if constexpr (sizeof(T) == 4) {
      const double r = bounded - n * kLn2;
      excess = r + r * r *
                       in_pairs(r, 0.500000001353873, 0.16666666681704215, 0.04166646419740569,
                                8.333310844647862e-3, 1.3933730715792083e-3, 1.9891080463998843e-4);
    } else {
      const double r = bounded - n * kLn2High - n * kLn2Low;
      excess = r + r * r *
                       in_pairs(r, 0.5, 0.1666666666666667, 0.04166666666666667,
                                8.333333333326084e-3, 1.3888888888883711e-3, 1.984126987500228e-4,
                                2.480158732567746e-5, 2.755725517000089e-6, 2.755727347871858e-7,
                                2.5105312729622103e-8, 2.09147553258932e-9);
    }
  }
  WIDEND_INLINE static double two_to(std::uint64_t n) { return bits_as<double>((n + 1023) << 52); }

  // In double, 2^n may be too large or too small for one factor.
  WIDEND_INLINE double value() const {
    if constexpr (sizeof(T) == 4) return (1 + excess) * two_to(whole);
    return (1 + excess) * two_to(whole >> 1) * two_to(whole - (whole >> 1));
  }
  // For |x| below 700.
  WIDEND_INLINE double minus_one() const { return two_to(whole) * excess + (two_to(whole) - 1); }
};

template <class T>
WIDEND_INLINE double exp(double x) {
  return Exponential<T>(x).value();
}

template <class T>
WIDEND_INLINE double log(double x) {
  const bool subnormal = sizeof(T) == 8 && x < 0x1p-1022;
  // x = (1 + f) * 2^e, with 1 + f between the roots of 1/2 and 2.
  const auto bits = bits_as<std::uint64_t>(x * (subnormal ? 0x1p52 : 1.0));
  const std::uint64_t biased = (bits + 0x00095f619980c433) >> 52;
  const double f = bits_as<double>(bits - ((biased - 1023) << 52)) - 1;
  const double e =
      bits_as<double>(biased | 0x4330000000000000) - (subnormal ? 0x1p52 + 1075 : 0x1p52 + 1023);
  // log(1 + f) = 2 atanh(s).
  const double s = f / (2 + f), z = s * s;
  double value;
  if constexpr (sizeof(T) == 4) {
    value = e * kLn2 + s * (2 + z * in_pairs(z, 0.6666666655404201, 0.4000012221181065,
                                             0.28550778633191964, 0.23331614471843498));
  } else {
    const double half_square = 0.5 * f * f;
    const double rest = z * in_pairs(z, 0.666666666666667, 0.3999999999989889, 0.28571428626253836,
                                     0.22222211089379496, 0.1818289243253687, 0.15331611722055008,
                                     0.14617807153417325);
    value = e * kLn2High + (f + (s * (half_square + rest) + e * kLn2Low - half_square));
  }
  const double special = x == 0 ? -kInfinity : x < 0 ? __builtin_nan("") : x;
  return ((x > 0) & (x < kInfinity)) ? value : special;
}

}  // namespace wide

// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;

// exp(x) is fraction * 2^n, with n in the low bits of `whole`.
struct Exponential {
  std::uint32_t whole;
  float fraction;

  WIDEND_INLINE explicit Exponential(float x) {
    constexpr float kRounder = 0x1.8p23f;
    const float shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
    const float r = x - n * kLn2High - n * kLn2Low;
    const float rest = polynomial(r, 4.9999994e-01f, 1.6666521e-01f, 4.1668266e-02f, 8.368676e-03f,
                                  1.3820743e-03f);
    whole = bits_as<std::uint32_t>(shifted);
    fraction = 1 + (r + r * r * rest);
  }
  WIDEND_INLINE static float two_to(std::uint32_t n) { return bits_as<float>((n + 127) << 23); }
};

WIDEND_INLINE double exp(double x) { return wide::exp<double>(x); }
WIDEND_INLINE float exp(float x) {
  const float raised = x < -104.f ? -104.f : x;
  const Exponential e(raised > 89.f ? 89.f : raised);
  // 2^n comes in two factors, since it may be too large or too small for one.
  return e.fraction * e.two_to(e.whole >> 1) * e.two_to(e.whole - (e.whole >> 1));
}

WIDEND_INLINE double expm1(double x) {
  const wide::Exponential<double> e(x);
  return std::fabs(x) < 700 ? std::copysign(e.minus_one(), x) : e.value() - 1;
}
WIDEND_INLINE float expm1(float x) {
  return std::copysign(static_cast<float>(wide::Exponential<float>(x).minus_one()), x);
}

WIDEND_INLINE double log(double x) { return wide::log<double>(x); }
WIDEND_INLINE float log(float x) {
  const bool subnormal = x < 0x1p-126f;
  // x = (1 + f) * 2^e, with 1 + f between the roots of 1/2 and 2.
  const auto bits = bits_as<std::uint32_t>(x * (subnormal ? 0x1p23f : 1.f));
  const auto exponent = static_cast<std::int32_t>(bits - 0x3f3504f3) >> 23;
  const float f = bits_as<float>(bits - (static_cast<std::uint32_t>(exponent) << 23)) - 1;
  const float e = static_cast<float>(exponent) - (subnormal ? 23.f : 0.f), square = f * f;
  const float rest = polynomial(f, 3.333333e-01f, -2.500082e-01f, 2.0001243e-01f, -1.662341e-01f,
                                1.420154e-01f, -1.315955e-01f, 1.2762485e-01f, -7.6369405e-02f);
  const float value = f + (square * (f * rest) + e * kLn2Low - 0.5f * square) + e * kLn2High;
  const float special = x == 0 ? -kInfinity : x < 0 ? __builtin_nanf("") : x;
  return ((x > 0) & (x < kInfinity)) ? value : special;
}

// CUDA's float64 functions may be a few ulps off even where the result is a whole number, and a
// cast of that would be one short. So those that have such results find them exactly.
WIDEND_INLINE double log2(double x) {
  const std::uint64_t bits = bits_as<std::uint64_t>(x), biased = bits >> 52;
  const bool is_power = bits << 12 == 0 && biased > 0 && biased < 2047;
  return is_power ? static_cast<double>(biased) - 1023 : std::log2(x);
}
WIDEND_INLINE float log2(float x) { return static_cast<float>(wide::log<float>(x) * wide::kLog2e); }

// Exact if a double can hold it.
WIDEND_INLINE double whole_power(double base, int exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}
WIDEND_INLINE double log10(double x) {
  const double value = std::log10(x), whole = std::rint(value);
  if (!(std::fabs(value - whole) < 1e-14 && std::fabs(whole) <= 22)) return value;
  const double power = whole_power(10, static_cast<int>(std::fabs(whole)));
  return x == (whole < 0 ? 1 / power : power) ? whole : value;
}
WIDEND_INLINE float log10(float x) {
  return static_cast<float>(wide::log<float>(x) * 0.4342944819032518);
}

// The second term restores what rounding 1 + x lost.
WIDEND_INLINE double log1p(double x) {
  const double sum = 1 + x, lost = ((sum > 0) & (sum < 0x1p53)) ? (x - (sum - 1)) / sum : 0;
  return x == 0 ? x : log(sum) + lost;
}
WIDEND_INLINE float log1p(float x) {
  const auto value = static_cast<float>(wide::log<float>(1.0 + x));
  return std::fabs(x) < 0x1p-25f ? x : value;
}

WIDEND_INLINE double pow(double x, double y) {
  if (y == 0.5 && x > 0) return std::sqrt(x);
  if (y >= 1 && y < 1024 && y == std::rint(y) && x == std::rint(x)) {
    const double power = whole_power(x, static_cast<int>(y));
    if (std::fabs(power) < 0x1p53 || std::fabs(x) == 2) return power;
  }
  return std::pow(x, y);
}
WIDEND_INLINE float pow(float x, float y) {
  const float size = std::fabs(x);
  const bool is_one = (y == 0) | (x == 1) | ((size == 1) & (std::fabs(y) == kInfinity));
  const double logarithm = y * wide::log<double>(size);
  const auto value = static_cast<float>(wide::exp<float>(is_one ? 0 : logarithm));
  // Half of an odd exponent is 1/2 from a whole number, and half of a fractional one less.
  const float gap = std::fabs(y / 2 - std::rint(y / 2));
  const bool has_no_root = (x < 0) & (size < kInfinity) & (std::fabs(y - std::rint(y)) > 0);
  return std::copysign(value, gap == 0.5f ? x : 1.f) * (has_no_root ? __builtin_nanf("") : 1.f);
}

// A library's root of a perfect cube may fall just short, which would cost an integer a whole unit.
WIDEND_INLINE double cbrt(double x) {
  const double root = std::cbrt(x), whole = std::rint(root);
  return whole * whole * whole == x ? whole : root;
}
WIDEND_INLINE float cbrt(float x) {
  const double root = wide::exp<float>(wide::log<float>(std::fabs(x)) * (1.0 / 3));
  return std::copysign(static_cast<float>(root), x);
}

WIDEND_INLINE double hypot(double x, double y) {
  const double length = std::hypot(x, y), whole = std::rint(length);
  if (!(whole < 0x1p53) || x != std::rint(x) || y != std::rint(y)) return length;
  // The squares may wrap, but they differ by less than 2^64.
  const auto square = [](double z) {
    const auto size = static_cast<std::uint64_t>(std::fabs(z));
    return size * size;
  };
  return square(x) + square(y) == square(whole) ? whole : length;
}
WIDEND_INLINE float hypot(float x, float y) {
  const auto length = static_cast<float>(std::sqrt(double{x} * x + double{y} * y));
  return ((std::fabs(x) == kInfinity) | (std::fabs(y) == kInfinity)) ? kInfinity : length;
}

WIDEND_INLINE double fmod(double x, double y) { return std::fmod(x, y); }
// Up to this bound, every step is exact in double.
WIDEND_INLINE float fmod(float x, float y) {
  const double quotient = double{x} / y;
  if (!(std::fabs(quotient) < 0x1p28 && std::fabs(y) < kInfinity)) return std::fmod(x, y);
  return std::copysign(static_cast<float>(x - std::trunc(quotient) * y), x);
}

// It keeps its precision for very negative x too.
template <class T>
WIDEND_INLINE T sigmoid(T x) {
  const T small = exp(-std::fabs(x));
  return (x >= 0 ? 1 : small) / (1 + small);
}

WIDEND_INLINE double sinh(double x) { return std::sinh(x); }
WIDEND_INLINE float sinh(float x) {
  const double grown = wide::Exponential<float>(std::fabs(x)).minus_one();
  return std::copysign(static_cast<float>(0.5 * (grown + grown / (grown + 1))), x);
}

WIDEND_INLINE double cosh(double x) { return std::cosh(x); }
WIDEND_INLINE float cosh(float x) {
  const double grown = wide::exp<float>(x);
  return static_cast<float>(0.5 * (grown + 1 / grown));
}

WIDEND_INLINE double tanh(double x) {
  const double size = std::fabs(x) > 20 ? 20 : std::fabs(x);
  const double grown = wide::Exponential<double>(size + size).minus_one();
  return std::copysign(size < 1 ? grown / (grown + 2) : 1 - 2 / (grown + 2), x);
}
WIDEND_INLINE float tanh(float x) {
  const float size = std::fabs(x) > 10.f ? 10.f : std::fabs(x), z = x * x;
  const float rest = polynomial(z, -3.3333284e-01f, 1.3331486e-01f, -5.3743172e-02f, 2.0649709e-02f,
                                -5.716203e-03f);
  const Exponential grown(size + size);
  const float near = size + size * (z * rest);
  const float far = 1 - 2 / (grown.fraction * Exponential::two_to(grown.whole) + 1);
  return std::copysign(size < 0.625f ? near : far, x);
}

WIDEND_INLINE double asinh(double x) { return std::asinh(x); }
WIDEND_INLINE float asinh(float x) {
  const double size = std::fabs(x), value = wide::log<float>(size + std::sqrt(size * size + 1));
  return std::fabs(x) < 0x1p-13f ? x : std::copysign(static_cast<float>(value), x);
}

WIDEND_INLINE double acosh(double x) { return std::acosh(x); }
WIDEND_INLINE float acosh(float x) {
  const auto value = static_cast<float>(wide::log<float>(x + std::sqrt(double{x} * x - 1)));
  return x < 1 ? __builtin_nanf("") : value;
}

WIDEND_INLINE double atanh(double x) { return std::atanh(x); }
WIDEND_INLINE float atanh(float x) {
  const auto value = static_cast<float>(0.5 * wide::log<float>((1.0 + x) / (1.0 - x)));
  return std::fabs(x) < 0x1p-13f ? x : value;
}

}  // namespace widend::math
