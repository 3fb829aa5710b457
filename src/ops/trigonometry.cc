// Circular and hyperbolic functions. Angles are in radians.
#include "ops/elementwise.h"
#include "ops/real_math.h"

namespace widend {
namespace {

WIDEND_REAL_FUNCTION(Sin, "sin", "The sine.", kMethod, std::sin(x), kOfInput, std::cos(x));
WIDEND_REAL_FUNCTION(Cos, "cos", "The cosine.", kMethod, std::cos(x), kOfInput, -std::sin(x));
WIDEND_REAL_FUNCTION(Tan, "tan", "The tangent.", kMethod, std::tan(x), kOfOutput, 1 + x * x);
WIDEND_REAL_FUNCTION(Arcsin, "arcsin", "The inverse sine.", kMethod, std::asin(x), kOfInput,
                     1 / std::sqrt((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Arccos, "arccos", "The inverse cosine.", kMethod, std::acos(x), kOfInput,
                     -1 / std::sqrt((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Arctan, "arctan", "The inverse tangent.", kMethod, std::atan(x), kOfInput,
                     1 / (1 + x * x));
WIDEND_REAL_FUNCTION(Sinh, "sinh", "The hyperbolic sine.", kMethod, std::sinh(x), kOfInput,
                     std::cosh(x));
WIDEND_REAL_FUNCTION(Cosh, "cosh", "The hyperbolic cosine.", kMethod, std::cosh(x), kOfInput,
                     std::sinh(x));
WIDEND_REAL_FUNCTION(Tanh, "tanh", "The hyperbolic tangent.", kMethod, math::tanh(x), kOfOutput,
                     (1 - x) * (1 + x));
WIDEND_REAL_FUNCTION(Arcsinh, "arcsinh", "The inverse hyperbolic sine.", kMethod, std::asinh(x),
                     kOfInput, 1 / std::hypot(x, T(1)));
WIDEND_REAL_FUNCTION(Arccosh, "arccosh", "The inverse hyperbolic cosine.", kMethod, std::acosh(x),
                     kOfInput, 1 / (std::sqrt(x - 1) * std::sqrt(x + 1)));
WIDEND_REAL_FUNCTION(Arctanh, "arctanh", "The inverse hyperbolic tangent.", kMethod, std::atanh(x),
                     kOfInput, 1 / ((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Degrees, "degrees", "Radians as degrees.", kMethod, x* T(180 / math::kPi),
                     kOfInput, T(180 / math::kPi));
WIDEND_REAL_FUNCTION(Radians, "radians", "Degrees as radians.", kMethod, x* T(math::kPi / 180),
                     kOfInput, T(math::kPi / 180));

struct Hypot : Binary<Hypot> {
  static void declare(Schema<Hypot>& op) {
    describe(op.name("broadcast_hypot"), kKeepInputs,
             "sqrt(lhs^2 + rhs^2), without overflow on the way.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return cast<T>(std::hypot(cast<Real<T>>(a), cast<Real<T>>(b)));
  }
  struct Chain {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T own, T other) const {
      const Real<T> side = cast<Real<T>>(own);
      return own == 0
                 ? T(0)
                 : cast<T>(cast<Real<T>>(dy) * (side / std::hypot(side, cast<Real<T>>(other))));
    }
  };
  static Array lhs_gradient(const Backward& b) {
    return mapped(Chain(), b.dy, b.input(0), b.input(1));
  }
  static Array rhs_gradient(const Backward& b) {
    return mapped(Chain(), b.dy, b.input(1), b.input(0));
  }
};

}  // namespace

WIDEND_REGISTER(Sin, Cos, Tan, Arcsin, Arccos, Arctan, Sinh, Cosh, Tanh, Arcsinh, Arccosh, Arctanh,
                Degrees, Radians, Hypot);

}  // namespace widend
