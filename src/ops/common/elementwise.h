// What elementwise operators share. An operator derives from Unary or Binary and adds its names,
// its `operator()` on single values, and its derivatives.
#pragma once

#include <cmath>

#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/math/complex_math.h"
#include "ops/sparse/sparse_rules.h"

namespace widend {

// The type in which + - * of T wrap around, which signed integers may not.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

// The type in which functions such as exp are evaluated for T.
template <class T>
using Real = std::conditional_t<std::is_floating_point_v<T>, T, double>;

template <class T>
WIDEND_INLINE T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
WIDEND_INLINE T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
WIDEND_INLINE T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
WIDEND_INLINE T negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

// A new array of function(first, rest...), with the first's shape.
template <Types kTypes = Types::numbers, class Function, class... Rest>
Array mapped(const Function& function, const Array& first, const Rest&... rest) {
  const Array out = Array::uninitialized(first.shape(), first.dtype(), first.context());
  map<kTypes>(function, out, first, rest...);
  return out;
}

// With kSparse, an operator is also in `nd.sparse`, and keeps an array sparse if it keeps 0 at 0.
inline constexpr int kFunction = 0, kMethod = 1, kSparse = 2;

// `Op::derivative` takes the input, or the output if `Op::kDerivativeOfOutput`. Left out, it is
// zero. Unless it is piecewise constant, `Op::derivative_array` must give the same with operators,
// for second derivatives.
template <class Op, Types kTypes = Types::numbers>
struct Unary {
  static constexpr bool kDerivativeOfOutput = false, kHeavy = false;
  static constexpr Promotion kPromotion = Promotion::common;

  static Schema<Op>& describe(Schema<Op>& op, const char* name, const char* doc, int traits = 0) {
    op.name(name).doc(doc).elementwise().composed_gradient();
    op.promotes(Op::kPromotion).storage_dtypes(StorageDTypes::taken);
    if (traits & kMethod) op.method();
    if (traits & kSparse) op.also_in_sparse().info.keeps_sparsity = true;
    op.input("data", "The input array.").kept(has_derivative() && !Op::kDerivativeOfOutput);
    return Op::kDerivativeOfOutput ? op.keeps_output() : op;
  }
  Spec infer(const Spec& data) const {
    const DType dtype =
        Op::kPromotion == Promotion::common ? data.dtype : result_dtype(Op::kPromotion, data);
    require_dtype(kTypes, dtype, "data");
    return {data.shape, dtype};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    map<kTypes>(static_cast<const Op&>(*this), out, data);
  }
  std::optional<SType> infer_storage(Specs in) const {
    if (!info_of<Op>().keeps_sparsity) return std::nullopt;
    return sparse_unary_storage(
        in[0], [&](const Array& x) { return call(static_cast<const Op&>(*this), {x}); });
  }
  Array sparse_form(const Spec&, Arrays in) const {
    const SparseParts parts = in[0].parts();
    return with_values(in[0], parts, call(static_cast<const Op&>(*this), {parts.values}));
  }

  struct Backprop {
    static constexpr bool kHeavy = Op::kHeavy;

    Op op;

    template <class T>
    WIDEND_INLINE T operator()(T dy, T at) const {
      return multiply(dy, op.derivative(at));
    }
  };
  Gradients gradient([[maybe_unused]] const Backward& b) const {
    if constexpr (has_derivative()) {
      const Op& op = static_cast<const Op&>(*this);
      const Array at = Op::kDerivativeOfOutput ? b.output() : b.input(0);
      if (!is_recording()) return {mapped<kTypes>(Backprop{op}, b.dy, at)};
      if constexpr (requires { op.derivative_array(at); }) {
        if (is_float(b.dy.dtype())) return {b.dy * op.derivative_array(astype(at, b.dy.dtype()))};
      }
      return {b.dy * mapped<kTypes>(Backprop{op}, call("ones_like", {b.dy.detached()}), at)};
    } else {
      return {Array()};
    }
  }

 private:
  static constexpr bool has_derivative() {
    return requires(Op op) { op.derivative(0.f); };
  }
};

// An operator whose `Op::value` and `Op::real_derivative` are defined on real numbers. Integers
// give floats.
template <class Op>
struct RealFunction : Unary<Op, Types::floats> {
  static constexpr bool kHeavy = true;
  static constexpr Promotion kPromotion = Promotion::real;

  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return cast<T>(static_cast<const Op&>(*this).value(x));
  }
  template <class T>
  WIDEND_INLINE T derivative(T at) const {
    return cast<T>(static_cast<const Op&>(*this).real_derivative(at));
  }
};

// A RealFunction without parameters. `value_` and `derivative_` are expressions in x, and in its
// type T; with `of_output`, the derivative's x is the function's result. The derivative is also
// evaluated on arrays.
#define WIDEND_REAL_FUNCTION(Name, text, doc, traits, value_, of_output, derivative_) \
  struct Name : RealFunction<Name> {                                                  \
    static constexpr bool kDerivativeOfOutput = of_output;                            \
    static void declare(Schema<Name>& op) { describe(op, text, doc, traits); }        \
    template <class T>                                                                \
    WIDEND_INLINE static auto value(T x) {                                            \
      return value_;                                                                  \
    }                                                                                 \
    template <class T>                                                                \
    WIDEND_INLINE static auto real_derivative([[maybe_unused]] T x) {                 \
      return derivative_;                                                             \
    }                                                                                 \
    static auto derivative_array([[maybe_unused]] const Array& x) {                   \
      using T [[maybe_unused]] = double;                                              \
      return derivative_;                                                             \
    }                                                                                 \
  }

inline constexpr bool kOfOutput = true, kOfInput = false;

// Derivatives use these for numbers and for arrays alike.
namespace math {
using std::fabs, std::sqrt;
inline Array cos(const Array& x) { return call("cos", {x}); }
inline Array cosh(const Array& x) { return call("cosh", {x}); }
inline Array digamma(const Array& x) { return call("_digamma", {x}); }
inline Array exp(const Array& x) { return call("exp", {x}); }
inline Array fabs(const Array& x) { return call("abs", {x}); }
inline Array gamma(const Array& x) { return call("gamma", {x}); }
inline Array hypot(const Array& x, double y) {
  return call("broadcast_hypot", {x, number_like(x, y)});
}
inline Array log(const Array& x) { return call("log", {x}); }
inline Array sin(const Array& x) { return call("sin", {x}); }
inline Array sinh(const Array& x) { return call("sinh", {x}); }
inline Array sqrt(const Array& x) { return call("sqrt", {x}); }
}  // namespace math

// `Op::lhs_gradient` and `Op::rhs_gradient` have the output's shape; left out, they are zero. While
// the thread records, they must only call operators.
template <class Op, Types kTypes = Types::numbers>
struct Binary {
  enum Keep { kKeepNothing, kKeepInputs };
  static constexpr int kSparseRules = 0;
  static constexpr bool kTakesComplex = false;
  static constexpr Promotion kPromotion = Promotion::common;
  static constexpr GivesMask kGivesMask = GivesMask::never;  // One that can also takes bool.

  template <class Self>
  static void describe(Schema<Self>& op, Keep keep, const char* doc) {
    op.doc(doc).elementwise().composed_gradient().takes_complex(Op::kTakesComplex);
    op.promotes(Op::kPromotion).storage_dtypes(StorageDTypes::taken).gives_mask(Op::kGivesMask);
    op.input("lhs", "The left operand.").kept(keep == kKeepInputs);
    op.input("rhs", "The right operand.").kept(keep == kKeepInputs);
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    const DType dtype = result_dtype(Op::kPromotion, lhs, rhs);
    const bool takes_bool = Op::kGivesMask == GivesMask::if_all_are;
    if (!takes_bool) require_dtype(kTypes, dtype, "lhs");
    return {broadcast_shapes(lhs.shape, rhs.shape), dtype};
  }
  void check_values(const Array& lhs, const Array& rhs) const {
    if (lhs.dtype() != rhs.dtype()) check_operands_fit(Op::kPromotion, lhs, rhs);
  }
  void forward(Device&, const Array& out, const Array& lhs, const Array& rhs) const {
    if constexpr (Op::kTakesComplex) {
      if (is_complex(out.dtype())) return map_complex(Op(), out, lhs, rhs);
    }
    if (out.dtype() == DType::boolean) return map_in<kTypes>(DType::uint8, Op(), out, lhs, rhs);
    map<kTypes>(Op(), out, lhs, rhs);
  }
  static Array apply(const Array& lhs, const Array& rhs) { return call(Op(), {lhs, rhs}); }
  std::optional<SType> infer_storage(Specs in, int rules = Op::kSparseRules) const {
    return sparse_binary_storage(rules, in[0], in[1], &apply);
  }
  Array sparse_form(const Spec&, Arrays in) const { return sparse_binary(in[0], in[1], &apply); }

  static Array lhs_gradient(const Backward&) { return {}; }
  static Array rhs_gradient(const Backward&) { return {}; }
  Gradients gradient(const Backward& b) const {
    const auto reduced = [&](index_t i, Array (*whole)(const Backward&)) {
      const Array gradient = b.wants(i) ? whole(b) : Array();
      return gradient ? sum_to(gradient, b.spec(i).shape) : gradient;
    };
    return {reduced(0, Op::lhs_gradient), reduced(1, Op::rhs_gradient)};
  }
};

}  // namespace widend
