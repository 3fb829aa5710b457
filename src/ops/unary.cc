// Functions of one array. An integer array gives an integer result, rounded towards zero.
#include "ops/elementwise.h"

namespace widend {
namespace {

struct Negative : Unary<Negative> {
  static void declare(Schema<Negative>& op) {
    op.name("negative").doc("-x.").elementwise().input("data", "The array.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return negate(x);
  }
  Gradients gradient(const Backward& b) const { return {-b.dy}; }
};

struct Abs : Unary<Abs> {
  static void declare(Schema<Abs>& op) { describe(op, "abs", "|x|."); }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
    return x > 0 ? x : negate(x);
  }
  template <class T>
  WIDEND_INLINE static T slope(T x) {
    return subtract(T(x > 0), T(T(0) > x));
  }
};

struct Square : Unary<Square> {
  static void declare(Schema<Square>& op) { describe(op, "square", "x * x."); }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return multiply(x, x);
  }
  template <class T>
  WIDEND_INLINE static T slope(T x) {
    return add(x, x);
  }
};

struct Relu : Unary<Relu> {
  static void declare(Schema<Relu>& op) { describe(op, "relu", "max(x, 0). NaN stays NaN."); }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return x <= 0 ? T(0) : x;
  }
  template <class T>
  WIDEND_INLINE static T slope(T x) {
    return x > 0 ? T(1) : T(0);
  }
};

// An operator whose `Op::value` and `Op::real_slope` are defined on real numbers.
template <class Op>
struct RealFunction : Unary<Op> {
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return cast<T>(Op::value(cast<Real<T>>(x)));
  }
  template <class T>
  WIDEND_INLINE static T slope(T at) {
    return cast<T>(Op::real_slope(cast<Real<T>>(at)));
  }
};

struct Sqrt : RealFunction<Sqrt> {
  static constexpr bool kSlopeOfOutput = true;
  static void declare(Schema<Sqrt>& op) { describe(op, "sqrt", "The square root."); }
  WIDEND_INLINE static auto value(auto x) { return std::sqrt(x); }
  WIDEND_INLINE static auto real_slope(auto y) { return 1 / (y + y); }
};

struct Exp : RealFunction<Exp> {
  static constexpr bool kSlopeOfOutput = true;
  static void declare(Schema<Exp>& op) { describe(op, "exp", "e to the power x."); }
  WIDEND_INLINE static auto value(auto x) { return std::exp(x); }
  WIDEND_INLINE static auto real_slope(auto y) { return y; }
};

struct Log : RealFunction<Log> {
  static void declare(Schema<Log>& op) { describe(op, "log", "The natural logarithm."); }
  WIDEND_INLINE static auto value(auto x) { return std::log(x); }
  WIDEND_INLINE static auto real_slope(auto x) { return 1 / x; }
};

struct Sigmoid : RealFunction<Sigmoid> {
  static constexpr bool kSlopeOfOutput = true;
  static void declare(Schema<Sigmoid>& op) { describe(op, "sigmoid", "1 / (1 + exp(-x))."); }
  WIDEND_INLINE static auto value(auto x) { return 1 / (1 + std::exp(-x)); }
  WIDEND_INLINE static auto real_slope(auto y) { return y * (1 - y); }
};

}  // namespace

WIDEND_REGISTER(Negative, Abs, Square, Relu, Sqrt, Exp, Log, Sigmoid);

Array operator-(const Array& a) { return call(Negative(), {a}); }

}  // namespace widend
