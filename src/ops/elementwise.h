// What elementwise operators share. An operator derives from Unary or Binary and adds its names,
// its `operator()` on single values, and its slopes.
#pragma once

#include <cmath>

#include "ops/checks.h"
#include "ops/launch.h"
#include "ops/ops.h"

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

// `Op::slope` takes the input, or the output if `Op::kSlopeOfOutput`. Left out, it is zero.
template <class Op, Types kTypes = Types::numbers>
struct Unary {
  static constexpr bool kSlopeOfOutput = false;

  static Schema<Op>& describe(Schema<Op>& op, const char* name, const char* doc) {
    op.name(name).doc(doc).elementwise();
    op.input("data", "The array.").kept(has_slope() && !Op::kSlopeOfOutput);
    return Op::kSlopeOfOutput ? op.keeps_output() : op;
  }
  Spec infer(const Array& data) const {
    require_dtype(kTypes, data.dtype(), "data");
    return {data.shape(), data.dtype()};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    map<kTypes>(static_cast<const Op&>(*this), out, data);
  }

  struct Chain {
    Op op;

    template <class T>
    WIDEND_INLINE T operator()(T dy, T at) const {
      return multiply(dy, op.slope(at));
    }
  };
  Gradients gradient([[maybe_unused]] const Backward& b) const {
    if constexpr (has_slope()) {
      const Chain chain{static_cast<const Op&>(*this)};
      return {mapped<kTypes>(chain, b.dy, Op::kSlopeOfOutput ? b.output() : b.input(0))};
    } else {
      return {Array()};
    }
  }

 private:
  static constexpr bool has_slope() {
    return requires(Op op) { op.slope(0.f); };
  }
};

// An operator whose `Op::value` and `Op::real_slope` are defined on real numbers. An integer array
// gives an integer result, rounded towards zero.
template <class Op>
struct RealFunction : Unary<Op> {
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return cast<T>(static_cast<const Op&>(*this).value(cast<Real<T>>(x)));
  }
  template <class T>
  WIDEND_INLINE T slope(T at) const {
    return cast<T>(static_cast<const Op&>(*this).real_slope(cast<Real<T>>(at)));
  }
};

// A RealFunction without parameters. `value_` and `slope_` are expressions in x, and in its type T;
// with `of_output`, the slope's x is the function's result.
#define WIDEND_REAL_FUNCTION(Name, text, doc, is_method_, value_, of_output, slope_)               \
  struct Name : RealFunction<Name> {                                                               \
    static constexpr bool kSlopeOfOutput = of_output;                                              \
    static void declare(Schema<Name>& op) { describe(op, text, doc).info.is_method = is_method_; } \
    template <class T>                                                                             \
    WIDEND_INLINE static auto value(T x) {                                                         \
      return value_;                                                                               \
    }                                                                                              \
    template <class T>                                                                             \
    WIDEND_INLINE static auto real_slope([[maybe_unused]] T x) {                                   \
      return slope_;                                                                               \
    }                                                                                              \
  }

inline constexpr bool kMethod = true, kFunction = false, kOfOutput = true, kOfInput = false;

// `Op::lhs_gradient` and `Op::rhs_gradient` have the output's shape; left out, they are zero.
template <class Op, Types kTypes = Types::numbers>
struct Binary {
  enum Keep { kKeepNothing, kKeepInputs };

  template <class Self>
  static void describe(Schema<Self>& op, Keep keep, const char* doc) {
    op.doc(doc).elementwise();
    op.input("lhs", "The left operand.").kept(keep == kKeepInputs);
    op.input("rhs", "The right operand, of the same dtype.").kept(keep == kKeepInputs);
  }
  Spec infer(const Array& lhs, const Array& rhs) const {
    require_same_dtype(lhs, "lhs", rhs, "rhs");
    require_dtype(kTypes, lhs.dtype(), "lhs");
    return {broadcast_shapes(lhs.shape(), rhs.shape()), lhs.dtype()};
  }
  void forward(Device&, const Array& out, const Array& lhs, const Array& rhs) const {
    map<kTypes>(Op(), out, lhs, rhs);
  }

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
