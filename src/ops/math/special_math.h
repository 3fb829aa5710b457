// The error and gamma functions, in the manner of real_math.h.
#pragma once

#include "ops/math/circular_math.h"

namespace widend::math {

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

namespace wide {

// erfinv(x) / x to 27 bits, where w = -log(1 - x^2) is at most 16.
WIDEND_INLINE double erfinv_ratio(double w) {
  const double middle = in_pairs(
      w - 2.5, 1.501409351110792, 0.24664028942745514, -4.177320040540122e-3,
      -1.2527485028416628e-3, 2.1825772396383332e-4, -4.9596917942159365e-6, -3.4234142742220455e-6,
      4.6541741050231655e-7, 1.598430613390006e-8, -8.739010702830122e-9, 4.671932509038665e-10);
  const double tail = in_pairs(std::sqrt(w) - 3, 2.8329768015095507, 1.0016752718948763,
                               9.445306849540399e-3, -7.643468257488659e-3, 5.687749022564672e-3,
                               -3.5632598884959696e-3, 1.4740713975325962e-3, -1.279179242493605e-4,
                               -2.738732710525135e-4, 1.6606395718317006e-4, -3.294791568056179e-5);
  return w < 5 ? middle : tail;
}

// log |gamma(x)| without branches. Its error is about 1e-14, or 1e-15 of a larger result. A
// negative x is reflected, and a small one raised by 8 for Stirling's series.
WIDEND_INLINE double log_gamma(double x) {
  const double size = std::fabs(x), y = size < 8 ? size + 8 : size, inverse = 1 / y;
  const double outer = size * (size + 7);
  const double rising = size < 8 ? outer * (outer + 6) * ((outer + 10) * (outer + 12)) : 1;
  const double series = inverse * in_pairs(inverse * inverse, 1. / 12, -1. / 360, 1. / 1260,
                                           -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156);
  const double raised = (y - 0.5) * (log<double>(y) - 1) + 0.4189385332046728 + series;
  const double factor = x < 0 ? std::fabs(sin_pi(x)) * (size / rising / kPi) : rising;
  const double value = (x < 0 ? -raised : raised) - log<double>(factor);
  return ((size == kInfinity) | (factor == 0)) ? kInfinity : value;
}

}  // namespace wide

// Halley's method. Far out it starts from Winitzki's approximation, which three steps make exact.
WIDEND_INLINE double erfinv(double x) {
  const double size = std::fabs(x), root_pi = std::sqrt(kPi);
  if (!(size < 1)) return size == 1 ? x * kInfinity : __builtin_nan("");
  const double w = -std::log((1 - size) * (1 + size)), middle = 2 / (kPi * 0.147) - w / 2;
  double y = w < 16 ? size * wide::erfinv_ratio(w)
                    : std::sqrt(std::sqrt(middle * middle + w / 0.147) - middle);
  for (int step = w < 16 ? 2 : 0; step < 3; ++step) {
    const double excess = size < 0.75 ? std::erf(y) - size : 1 - size - std::erfc(y);
    const double newton = excess * (root_pi / 2) * std::exp(y * y);
    y -= newton / (1 + y * newton);
  }
  return std::copysign(y, x);
}
WIDEND_INLINE float erfinv(float x) {
  const double ratio = wide::erfinv_ratio(-wide::log<float>(1 - double{x} * x));
  return std::fabs(x) == 1 ? x * kInfinity : static_cast<float>(x * ratio);
}

WIDEND_INLINE double log_gamma(double x) {
#if defined(__CUDA_ARCH__) || defined(__APPLE__)
  return std::lgamma(x);
#else
  int sign;  // Plain lgamma writes this to a global, from every thread.
  return lgamma_r(x, &sign);
#endif
}
// Next to its zeros at 1 and 2, Taylor's series keeps the relative error small.
WIDEND_INLINE float log_gamma(float x) {
  const bool first = x < 1.5f;
  const double gap = x - (first ? 1.0 : 2.0);
  const double near = gap * polynomial(gap, first ? -0.5772156649015329 : 0.42278433509846713,
                                       first ? 0.8224670334241132 : 0.3224670334241132);
  const double far = wide::log_gamma(x);
  return static_cast<float>(std::fabs(gap) < 0x1p-15 ? near + 0 : far);
}

// Factorials that int64 holds are exact.
WIDEND_INLINE double gamma(double x) {
  if (!(x >= 1 && x <= 21 && x == std::floor(x))) return std::tgamma(x);
  double product = 1;
  for (double factor = 2; factor < x; ++factor) product *= factor;
  return product;
}
WIDEND_INLINE float gamma(float x) {
  const auto size = static_cast<float>(wide::exp<float>(wide::log_gamma(x)));
  const bool even = std::floor(x / 2) * 2 == std::floor(x);
  const float value = std::copysign(size, even ? (x == 0 ? x : 1.f) : x);
  return ((x < 0) & (x == std::floor(x))) ? __builtin_nanf("") : value;
}

// The derivative of log_gamma: reflected to the right of 0, raised by 12, and then its asymptotic
// series.
WIDEND_INLINE double digamma(double x) {
  const double right = x <= 0 ? 1 - x : x, y = right < 12 ? right + 12 : right;
  // The twelve reciprocals pair up from the ends, and are added as fractions.
  const double outer = right * (right + 11);
  double above = 1, below = outer;
  WIDEND_UNROLL
  for (int k = 1; k < 6; ++k) {
    above = above * (outer + k * (11 - k)) + below;
    below *= outer + k * (11 - k);
  }
  const double steps = right < 12 ? (2 * right + 11) * above / below : 0;
  const double r = x - std::rint(x);
  const double cotangent =
      wide::sin_of_turn<double>(0.5 - std::fabs(r)) / wide::sin_of_turn<double>(r);
  const double reflection = x > 0 ? 0 : r == 0 ? __builtin_nan("") : kPi * cotangent;
  const double inverse = 1 / y, z = inverse * inverse;
  return log(y) - steps - reflection - 0.5 * inverse -
         z * in_pairs(z, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
}

}  // namespace widend::math
