// Functions of real numbers. The float32 forms have no branches, so loops over them vectorise, and
// they give the same bits on every device. Their polynomials are minimax fits, and their errors are
// listed in docs/from-mxnet.md.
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

// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;

WIDEND_INLINE double exp(double x) { return std::exp(x); }
WIDEND_INLINE float exp(float x) {
  const float raised = x < -104.f ? -104.f : x, bounded = raised > 89.f ? 89.f : raised;
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23f;
  const float shifted = bounded * 1.44269504f + kRounder, n = shifted - kRounder;
  const float r = bounded - n * kLn2High - n * kLn2Low;
  const float rest =
      polynomial(r, 4.9999994e-01f, 1.6666521e-01f, 4.1668266e-02f, 8.368676e-03f, 1.3820743e-03f);
  // 2^n comes in two factors, since it may be too large or too small for one.
  const auto whole = bits_as<std::uint32_t>(shifted), half = whole >> 1;
  return (1 + (r + r * r * rest)) * bits_as<float>((half + 127) << 23) *
         bits_as<float>((whole - half + 127) << 23);
}

WIDEND_INLINE double expm1(double x) { return std::expm1(x); }
WIDEND_INLINE float expm1(float x) {
  const float rest =
      polynomial(x, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040, 1.f / 40320);
  return std::fabs(x) < 0.5f ? x + x * x * rest : exp(x) - 1;
}

WIDEND_INLINE double log(double x) { return std::log(x); }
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

WIDEND_INLINE double tanh(double x) { return std::tanh(x); }
WIDEND_INLINE float tanh(float x) {
  const float size = std::fabs(x), z = x * x;
  const float rest = polynomial(z, -3.3333284e-01f, 1.3331486e-01f, -5.3743172e-02f, 2.0649709e-02f,
                                -5.716203e-03f);
  const float near = size + size * (z * rest), far = 1 - 2 / (exp(size + size) + 1);
  return std::copysign(size < 0.625f ? near : far, x);
}

WIDEND_INLINE double erf(double x) { return std::erf(x); }
WIDEND_INLINE float erf(float x) {
  const float size = std::fabs(x) > 4.f ? 4.f : std::fabs(x);
  const float near =
      size + size * polynomial(size * size, 1.2837917e-01f, -3.761263e-01f, 1.1283618e-01f,
                               -2.6855126e-02f, 5.190734e-03f, -8.0307614e-04f, 7.920368e-05f);
  const float log_of_rest =
      polynomial(size - 1, -1.8496056e+00f, -2.638963e+00f, -8.431687e-01f, -4.1279294e-02f,
                 9.4845295e-03f, -1.5061275e-03f, 9.6969874e-05f);
  const float far = 1 - exp(log_of_rest);
  return std::copysign(size < 1 ? near : far, x);
}

// A library's root of a perfect cube may fall just short, which would cost an integer a whole unit.
template <class T>
WIDEND_INLINE T cbrt(T x) {
  const T root = std::cbrt(x), whole = std::rint(root);
  return whole * whole * whole == x ? whole : root;
}

// It keeps its precision for very negative x too.
template <class T>
WIDEND_INLINE T sigmoid(T x) {
  const T small = exp(-std::fabs(x));
  return (x >= 0 ? 1 : small) / (1 + small);
}

// Halley's method, from a start that three steps make exact.
WIDEND_INLINE double erfinv(double x) {
  const double size = std::fabs(x), root_pi = std::sqrt(kPi);
  if (!(size < 1)) return size == 1 ? x * kInfinity : __builtin_nan("");
  // For large values, Winitzki's approximation.
  const double log = std::log((1 - size) * (1 + size)), middle = 2 / (kPi * 0.147) + log / 2;
  double y = size < 0.5 ? size * root_pi / 2
                        : std::sqrt(std::sqrt(middle * middle - log / 0.147) - middle);
  for (int step = 0; step < 3; ++step) {
    const double excess = size < 0.5 ? std::erf(y) - size : 1 - size - std::erfc(y);
    const double newton = excess * (root_pi / 2) * std::exp(y * y);
    y -= newton / (1 + y * newton);
  }
  return std::copysign(y, x);
}

// Factorials that int64 holds are exact.
WIDEND_INLINE double gamma(double x) {
  if (!(x >= 1 && x <= 21 && x == std::floor(x))) return std::tgamma(x);
  double product = 1;
  for (double factor = 2; factor < x; ++factor) product *= factor;
  return product;
}

WIDEND_INLINE double log_gamma(double x) {
#if defined(__CUDA_ARCH__) || defined(__APPLE__)
  return std::lgamma(x);
#else
  int sign;  // Plain lgamma writes this to a global, from every thread.
  return lgamma_r(x, &sign);
#endif
}

// The slope of log_gamma: reflected to the right of 0, raised to 12, and then its asymptotic
// series.
WIDEND_INLINE double digamma(double x) {
  double sum = 0;
  if (x <= 0) {
    const double fraction = x - std::round(x);
    if (!(std::fabs(fraction) > 0)) return __builtin_nan("");
    sum = -kPi / std::tan(kPi * fraction);
    x = 1 - x;
  }
  for (; x < 12; ++x) sum -= 1 / x;
  const double z = 1 / (x * x);
  return sum + std::log(x) - 0.5 / x -
         z * polynomial(z, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760,
                        1. / 12);
}

}  // namespace widend::math
