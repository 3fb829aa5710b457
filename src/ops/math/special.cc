// The error and gamma functions, and smooth curves for networks.
#include "ops/common/elementwise.h"
#include "ops/math/special_math.h"

namespace widend {
namespace {

WIDEND_REAL_FUNCTION(Erf, "erf", "The error function.", kFunction, math::erf(x), kOfInput,
                     T(1.1283791670955126) * math::exp(-x * x));
WIDEND_REAL_FUNCTION(Erfinv, "erfinv", "The inverse error function.", kFunction, math::erfinv(x),
                     kOfOutput, T(0.886226925452758) * math::exp(x * x));
WIDEND_REAL_FUNCTION(Gamma, "gamma", "The gamma function.", kSparse, math::gamma(x), kOfInput,
                     math::gamma(x) * math::digamma(x));
WIDEND_REAL_FUNCTION(Gammaln, "gammaln", "The logarithm of the gamma function's absolute value.",
                     kSparse, math::log_gamma(x), kOfInput, math::digamma(x));
WIDEND_REAL_FUNCTION(Sigmoid, "sigmoid", "The logistic sigmoid, 1 / (1 + exp(-x)).",
                     kMethod | kSparse, math::sigmoid(x), kOfOutput, x * (1 - x));
WIDEND_REAL_FUNCTION(Softsign, "softsign", "The softsign activation, x / (1 + |x|).", kFunction,
                     std::fabs(x) == math::kInfinity ? std::copysign(T(1), x)
                                                     : x / (1 + std::fabs(x)),
                     kOfInput, 1 / ((1 + math::fabs(x)) * (1 + math::fabs(x))));

struct Digamma : Unary<Digamma, Types::floats> {
  static constexpr bool kHeavy = true;
  static void declare(Schema<Digamma>& op) {
    describe(op, "_digamma", "The digamma function, which is the derivative of `gammaln`.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return static_cast<T>(math::digamma(x));
  }
  Gradients gradient(const Backward&) const {
    fail(ErrorKind::runtime, "the gradients of gamma and gammaln cannot be differentiated again");
  }
};

struct HardSigmoid : RealFunction<HardSigmoid> {
  static constexpr bool kDerivativeOfOutput = true;
  double alpha = 0.2, beta = 0.5;

  static void declare(Schema<HardSigmoid>& op) {
    describe(op, "hard_sigmoid",
             "A piecewise linear sigmoid: alpha * x + beta, clamped to [0, 1].");
    op.param("alpha", &HardSigmoid::alpha, "The slope of the linear part.");
    op.param("beta", &HardSigmoid::beta, "The offset of the linear part: its value at x = 0.");
  }
  template <class T>
  WIDEND_INLINE T value(T x) const {
    const T line = static_cast<T>(alpha) * x + static_cast<T>(beta);
    return line < 0 ? 0 : line > 1 ? 1 : line;
  }
  template <class T>
  WIDEND_INLINE T real_derivative(T y) const {
    return ((y > 0) & (y < 1)) ? static_cast<T>(alpha) : 0;
  }
};

struct SmoothL1 : RealFunction<SmoothL1> {
  double scalar = 1;

  static void declare(Schema<SmoothL1>& op) {
    describe(op, "smooth_l1",
             "The smooth L1 (Huber) loss, with s = `scalar`: (s * x)^2 / 2 where |x| < 1 / s^2, "
             "and else |x| - 1 / (2 * s^2).");
    op.param("scalar", &SmoothL1::scalar,
             "The sharpness s: the loss is quadratic where |x| < 1 / s^2.");
  }
  template <class T>
  WIDEND_INLINE T value(T x) const {
    const T square = static_cast<T>(scalar * scalar), size = std::fabs(x);
    return size * square > 1 ? size - T(0.5) / square : T(0.5) * square * x * x;
  }
  template <class T>
  WIDEND_INLINE T real_derivative(T x) const {
    const T line = static_cast<T>(scalar * scalar) * x;
    return line < -1 ? -1 : line > 1 ? 1 : line;
  }
  Array derivative_array(const Array& x) const {
    const Array raised = call("broadcast_maximum", {x * (scalar * scalar), number_like(x, -1)});
    return call("broadcast_minimum", {raised, number_like(x, 1)});
  }
};

}  // namespace

WIDEND_REGISTER(Erf, Erfinv, Gamma, Gammaln, Digamma, Sigmoid, Softsign, HardSigmoid, SmoothL1);

}  // namespace widend
