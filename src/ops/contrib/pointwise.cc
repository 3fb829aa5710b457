// Elementwise operators of `contrib`, most of which exist for the gradient that they choose.
#include "ops/common/elementwise.h"

namespace widend {
namespace {

struct Quadratic : RealFunction<Quadratic> {
  static constexpr bool kHeavy = false;

  double a = 0, b = 0, c = 0;

  static void declare(Schema<Quadratic>& op) {
    describe(op, "contrib.quadratic",
             "a * x^2 + b * x + c for each element. Integers give floats.");
    op.info.keeps_sparsity = true;
    op.param("a", &Quadratic::a, "The coefficient of the square.");
    op.param("b", &Quadratic::b, "The coefficient of the element.");
    op.param("c", &Quadratic::c, "The constant term.");
  }
  template <class T>
  WIDEND_INLINE T value(T x) const {
    return (T(a) * x + T(b)) * x + T(c);
  }
  template <class T>
  WIDEND_INLINE T real_derivative(T x) const {
    return T(2 * a) * x + T(b);
  }
  Array derivative_array(const Array& x) const { return x * (2 * a) + b; }
};

template <bool kRounds>
struct StraightThrough : Unary<StraightThrough<kRounds>> {
  static constexpr const char* kFunction = kRounds ? "round" : "sign";

  static void declare(Schema<StraightThrough>& op) {
    StraightThrough::describe(
        op, cat("contrib.", kFunction, "_ste").c_str(),
        cat("`", kFunction,
            "` with the straight-through estimator: its gradient is the identity's.")
            .c_str());
    op.info.keeps_sparsity = true;
  }
  void forward(Device&, const Array& out, const Array& data) const { call(kFunction, {data}, out); }
  Gradients gradient(const Backward& b) const { return {b.dy}; }
};

struct GradientMultiplier {
  double scalar = 1;
  bool is_int = true;

  static void declare(Schema<GradientMultiplier>& op) {
    op.name("contrib.gradientmultiplier")
        .elementwise()
        .composed_gradient()
        .doc(
            "A copy whose gradient is multiplied by a number. A negative one reverses the "
            "gradient.");
    op.input("data", "The input array.").sparse();
    op.param("scalar", &GradientMultiplier::scalar, "The gradient's factor.");
    op.param("is_int", &GradientMultiplier::is_int,
             "Ignored; accepted for compatibility with MXNet.");
  }
  Spec infer(const Spec& data) const { return {data.shape, data.dtype, data.stype}; }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
  Gradients gradient(const Backward& b) const { return {astype(b.dy * scalar, b.dy.dtype())}; }
};

}  // namespace

WIDEND_REGISTER(Quadratic, StraightThrough<true>, StraightThrough<false>, GradientMultiplier);

}  // namespace widend
