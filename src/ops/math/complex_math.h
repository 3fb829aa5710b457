// Arithmetic on single complex numbers, the same on every device.
#pragma once

#include <cmath>

#include "core/complex.h"

namespace widend {

template <class T>
WIDEND_INLINE Complex<T> add(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class T>
WIDEND_INLINE Complex<T> subtract(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class T>
WIDEND_INLINE Complex<T> multiply(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class T>
WIDEND_INLINE Complex<T> negate(Complex<T> a) {
  return {-a.re, -a.im};
}

// By Smith's method, in which no square can overflow.
template <class T>
WIDEND_INLINE Complex<T> divide(Complex<T> a, Complex<T> b) {
  const bool flat = std::fabs(b.re) >= std::fabs(b.im);
  const T large = flat ? b.re : b.im, small = flat ? b.im : b.re;
  const T ratio = small == 0 ? 0 : small / large, divisor = large + small * ratio;
  return {(flat ? a.re + a.im * ratio : a.re * ratio + a.im) / divisor,
          (flat ? a.im - a.re * ratio : a.im * ratio - a.re) / divisor};
}

// Small whole exponents multiply, so that i squared is exactly -1.
template <class T>
WIDEND_INLINE Complex<T> power(Complex<T> base, Complex<T> exponent) {
  const Complex<double> one{1, 0};
  Complex<double> x{base.re, base.im}, result = one;
  const double re = exponent.re, im = exponent.im;
  if (im == 0 && std::fabs(re) <= 128 && re == std::floor(re)) {
    for (auto bits = static_cast<int>(std::fabs(re)); bits; bits >>= 1, x = multiply(x, x)) {
      if (bits & 1) result = multiply(result, x);
    }
    if (re < 0) result = divide(one, result);
  } else if (x.re == 0 && x.im == 0 && re > 0) {
    result = {0, 0};
  } else {
    const auto log =
        multiply<double>({std::log(std::hypot(x.re, x.im)), std::atan2(x.im, x.re)}, {re, im});
    result = {std::exp(log.re) * std::cos(log.im), std::exp(log.re) * std::sin(log.im)};
  }
  return {static_cast<T>(result.re), static_cast<T>(result.im)};
}

}  // namespace widend
