// What elementwise operators share. An operator derives from Unary or Binary and adds its names,
// its `operator()` on single values, and its slopes.
#pragma once

#include <cmath>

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

inline void require_same_dtype(const Array& a, std::string_view a_name, const Array& b,
                               std::string_view b_name) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorKind::type, "`", a_name, "` is ", a.dtype(), " but `", b_name, "` is ", b.dtype(),
         "; convert one of them with astype");
  }
}

// `Op::slope` takes the input, or the output if `Op::kSlopeOfOutput`.
template <class Op>
struct Unary {
  static constexpr bool kSlopeOfOutput = false;

  static void describe(Schema<Op>& op, const char* name, const char* doc) {
    op.name(name).doc(doc).elementwise().method();
    op.input("data", "The array.").kept(!Op::kSlopeOfOutput);
    if (Op::kSlopeOfOutput) op.keeps_output();
  }
  Spec infer(const Array& data) const {
    require_dtype(Types::numbers, data.dtype(), "data");
    return {data.shape(), data.dtype()};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    map<Types::numbers>(Op(), out, data);
  }

  struct Chain {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T at) const {
      return multiply(dy, Op::slope(at));
    }
  };
  Gradients gradient(const Backward& b) const {
    return {mapped(Chain(), b.dy, Op::kSlopeOfOutput ? b.output() : b.input(0))};
  }
};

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
