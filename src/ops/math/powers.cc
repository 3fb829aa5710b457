// Roots, exponentials and logarithms.
#include "ops/common/elementwise.h"
#include "ops/math/real_math.h"

namespace widend {
namespace {

WIDEND_REAL_FUNCTION(Sqrt, "sqrt", "The square root.", kMethod | kSparse, std::sqrt(x), kOfOutput,
                     1 / (x + x));
WIDEND_REAL_FUNCTION(Rsqrt, "rsqrt", "The reciprocal square root, 1 / sqrt(x).", kMethod | kSparse,
                     1 / std::sqrt(x), kOfOutput, T(-0.5) * x * x * x);
WIDEND_REAL_FUNCTION(Cbrt, "cbrt", "The cube root.", kMethod | kSparse, math::cbrt(x), kOfOutput,
                     1 / (3 * x * x));
WIDEND_REAL_FUNCTION(Rcbrt, "rcbrt", "The reciprocal cube root, 1 / cbrt(x).", kMethod,
                     1 / math::cbrt(x), kOfOutput, x * x * x * x / -3);
WIDEND_REAL_FUNCTION(Reciprocal, "reciprocal", "The reciprocal, 1 / x.", kMethod, 1 / x, kOfInput,
                     -1 / x / x);
WIDEND_REAL_FUNCTION(Exp, "exp", "The exponential, e to the power x.", kMethod | kSparse,
                     math::exp(x), kOfOutput, x);
WIDEND_REAL_FUNCTION(Expm1, "expm1", "exp(x) - 1, precise near 0.", kMethod | kSparse,
                     math::expm1(x), kOfInput, math::exp(x));
WIDEND_REAL_FUNCTION(Log, "log", "The natural logarithm.", kMethod | kSparse, math::log(x),
                     kOfInput, 1 / x);
WIDEND_REAL_FUNCTION(Log2, "log2", "The logarithm to base 2.", kMethod | kSparse, math::log2(x),
                     kOfInput, T(1.4426950408889634) / x);
WIDEND_REAL_FUNCTION(Log10, "log10", "The logarithm to base 10.", kMethod | kSparse, math::log10(x),
                     kOfInput, T(0.4342944819032518) / x);
WIDEND_REAL_FUNCTION(Log1p, "log1p", "log(1 + x), precise near 0.", kMethod | kSparse,
                     math::log1p(x), kOfInput, 1 / (1 + x));

}  // namespace

WIDEND_REGISTER(Sqrt, Rsqrt, Cbrt, Rcbrt, Reciprocal, Exp, Expm1, Log, Log2, Log10, Log1p);

}  // namespace widend
