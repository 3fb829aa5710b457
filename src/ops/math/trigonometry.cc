// Circular and hyperbolic functions. Angles are in radians.
#include "ops/common/elementwise.h"
#include "ops/math/circular_math.h"

namespace widend {
namespace {

WIDEND_REAL_FUNCTION(Sin, "sin", "The sine.", kMethod | kSparse, math::sin(x), kOfInput,
                     math::cos(x));
WIDEND_REAL_FUNCTION(Cos, "cos", "The cosine.", kMethod | kSparse, math::cos(x), kOfInput,
                     -math::sin(x));
WIDEND_REAL_FUNCTION(Tan, "tan", "The tangent.", kMethod | kSparse, math::tan(x), kOfOutput,
                     1 + x * x);
WIDEND_REAL_FUNCTION(Arcsin, "arcsin", "The inverse sine.", kMethod | kSparse, math::asin(x),
                     kOfInput, 1 / math::sqrt((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Arccos, "arccos", "The inverse cosine.", kMethod | kSparse, math::acos(x),
                     kOfInput, -1 / math::sqrt((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Arctan, "arctan", "The inverse tangent.", kMethod | kSparse, math::atan(x),
                     kOfInput, 1 / (1 + x * x));
WIDEND_REAL_FUNCTION(Sinh, "sinh", "The hyperbolic sine.", kMethod | kSparse, math::sinh(x),
                     kOfInput, math::cosh(x));
WIDEND_REAL_FUNCTION(Cosh, "cosh", "The hyperbolic cosine.", kMethod | kSparse, math::cosh(x),
                     kOfInput, math::sinh(x));
WIDEND_REAL_FUNCTION(Tanh, "tanh", "The hyperbolic tangent.", kMethod | kSparse, math::tanh(x),
                     kOfOutput, (1 - x) * (1 + x));
WIDEND_REAL_FUNCTION(Arcsinh, "arcsinh", "The inverse hyperbolic sine.", kMethod | kSparse,
                     math::asinh(x), kOfInput, 1 / math::hypot(x, T(1)));
WIDEND_REAL_FUNCTION(Arccosh, "arccosh", "The inverse hyperbolic cosine.", kMethod | kSparse,
                     math::acosh(x), kOfInput, 1 / (math::sqrt(x - 1) * math::sqrt(x + 1)));
WIDEND_REAL_FUNCTION(Arctanh, "arctanh", "The inverse hyperbolic tangent.", kMethod | kSparse,
                     math::atanh(x), kOfInput, 1 / ((1 - x) * (1 + x)));
WIDEND_REAL_FUNCTION(Degrees, "degrees", "Converts radians to degrees.", kMethod | kSparse,
                     x* T(180 / math::kPi), kOfInput, T(180 / math::kPi));
WIDEND_REAL_FUNCTION(Radians, "radians", "Converts degrees to radians.", kMethod | kSparse,
                     x* T(math::kPi / 180), kOfInput, T(math::kPi / 180));

struct Hypot : Binary<Hypot, Types::floats> {
  static constexpr Promotion kPromotion = Promotion::real;

  static void declare(Schema<Hypot>& op) {
    describe(op.name("broadcast_hypot"), kKeepInputs,
             "The hypotenuse sqrt(lhs^2 + rhs^2), without intermediate overflow.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return cast<T>(math::hypot(a, b));
  }
  struct Backprop {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T own, T other) const {
      return own == 0 ? T(0) : cast<T>(dy * (own / math::hypot(own, other)));
    }
  };
  static Array chain(const Array& dy, const Array& own, const Array& other) {
    if (!is_recording()) return mapped<Types::floats>(Backprop(), dy, own, other);
    const Array length = call(Hypot(), {own, other});
    return dy * (own / (length + call("logical_not", {length})));
  }
  static Array lhs_gradient(const Backward& b) { return chain(b.dy, b.input(0), b.input(1)); }
  static Array rhs_gradient(const Backward& b) { return chain(b.dy, b.input(1), b.input(0)); }
};

}  // namespace

WIDEND_REGISTER(Sin, Cos, Tan, Arcsin, Arccos, Arctan, Sinh, Cosh, Tanh, Arcsinh, Arccosh, Arctanh,
                Degrees, Radians, Hypot);

}  // namespace widend
