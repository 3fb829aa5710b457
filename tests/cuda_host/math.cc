// CUDA's math functions are not correctly rounded. The linker sends the library's calls here, and
// in a kernel they are then wrong by as many ulps as CUDA's programming guide allows.
#include <cuda_runtime.h>

#include <bit>
#include <cmath>

namespace {

// A whole number moves towards zero, where truncating it would lose one, and others either way.
// What CUDA specifies exactly stays: results at 0 and infinity, and those that are 0 or not finite.
template <class T, class... Args>
T perturbed(T result, int ulps, Args... args) {
  if (!standin::is_in_kernel() || !std::isnormal(result) ||
      (... || (args == 0 || std::isinf(args))))
    return result;
  const bool grows = result != std::trunc(result) &&
                     std::popcount(std::bit_cast<std::uint64_t>(double{result})) % 2;
  for (; ulps > 0; --ulps) result = std::nextafter(result, grows ? 2 * result : 0);
  return result;
}

}  // namespace

#define WIDEND_PERTURB(name, ulps) \
  double __wrap_##name(double x) { return perturbed(std::name(x), ulps, x); }

extern "C" {

WIDEND_PERTURB(acos, 2)
WIDEND_PERTURB(acosh, 3)
WIDEND_PERTURB(asin, 2)
WIDEND_PERTURB(asinh, 3)
WIDEND_PERTURB(atan, 2)
WIDEND_PERTURB(atanh, 2)
WIDEND_PERTURB(cbrt, 1)
WIDEND_PERTURB(cos, 2)
WIDEND_PERTURB(cosh, 1)
WIDEND_PERTURB(erf, 2)
WIDEND_PERTURB(erfc, 5)
WIDEND_PERTURB(exp, 1)
WIDEND_PERTURB(expm1, 1)
WIDEND_PERTURB(log, 1)
WIDEND_PERTURB(log10, 1)
WIDEND_PERTURB(log1p, 1)
WIDEND_PERTURB(log2, 1)
WIDEND_PERTURB(sin, 2)
WIDEND_PERTURB(sinh, 2)
WIDEND_PERTURB(tan, 2)
WIDEND_PERTURB(tanh, 1)
WIDEND_PERTURB(tgamma, 10)

double __wrap_atan2(double y, double x) { return perturbed(std::atan2(y, x), 2, y, x); }
double __wrap_hypot(double x, double y) { return perturbed(std::hypot(x, y), 2, x, y); }
double __wrap_pow(double x, double y) { return perturbed(std::pow(x, y), x == 1 ? 0 : 2, x, y); }
float __wrap_powf(float x, float y) { return perturbed(std::pow(x, y), x == 1 ? 0 : 4, x, y); }
double __wrap_lgamma_r(double x, int* sign) { return perturbed(lgamma_r(x, sign), 4, x); }
void __wrap_sincos(double x, double* sine, double* cosine) {
  *sine = __wrap_sin(x);
  *cosine = __wrap_cos(x);
}
}
