// Arithmetic between two arrays. A Python number arrives as an array of rank 0.
#include "ops/common/elementwise.h"
#include "ops/common/reduction.h"
#include "ops/common/slabs.h"
#include "ops/math/real_math.h"

namespace widend {
namespace {

struct Add : Binary<Add> {
  static constexpr GivesMask kGivesMask = GivesMask::doubtful_if_all_are;
  static constexpr bool kTakesComplex = true;
  static constexpr const char* kSameShapeName = "elemwise_add";
  static constexpr int kSparseRules = kWithNumber | kWithAlike;
  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("broadcast_add", "broadcast_plus").also_in_sparse(2), kKeepNothing,
             "Adds elementwise: lhs + rhs.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return add(a, b);
  }
  static Array lhs_gradient(const Backward& b) { return b.dy; }
  static Array rhs_gradient(const Backward& b) { return b.dy; }
};

struct Subtract : Binary<Subtract> {
  static constexpr GivesMask kGivesMask = GivesMask::doubtful_if_all_are;
  static constexpr bool kTakesComplex = true;
  static constexpr const char* kSameShapeName = "elemwise_sub";
  static constexpr int kSparseRules = kWithNumber | kWithAlike;
  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("broadcast_sub", "broadcast_minus").also_in_sparse(2), kKeepNothing,
             "Subtracts elementwise: lhs - rhs.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return subtract(a, b);
  }
  static Array lhs_gradient(const Backward& b) { return b.dy; }
  static Array rhs_gradient(const Backward& b) { return -b.dy; }
};

struct Multiply : Binary<Multiply> {
  static constexpr bool kTakesComplex = true;
  static constexpr GivesMask kGivesMask = GivesMask::if_all_are;
  static constexpr const char* kSameShapeName = "elemwise_mul";
  static constexpr int kSparseRules = kWithNumber | kWithAlike | kWithDenseRight;
  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("broadcast_mul").also_in_sparse(), kKeepInputs,
             "Multiplies elementwise: lhs * rhs.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return multiply(a, b);
  }
  static Array lhs_gradient(const Backward& b) { return b.dy * conjugate(b.input(1)); }
  static Array rhs_gradient(const Backward& b) { return b.dy * conjugate(b.input(0)); }
};

// formula({dy, lhs, rhs}), without whole intermediate results unless an operand is broadcast.
Array of_operands(const Backward& b, FunctionRef<Array(Arrays)> formula) {
  const Shape& shape = b.dy.shape();
  const bool alike = b.spec(0).shape == shape && b.spec(1).shape == shape;
  return in_slabs(shape, alike ? shape.rank() : 0, {b.dy, b.input(0), b.input(1)}, formula);
}

template <class T>
struct CountingZeros : Sums<Wide<index_t>> {
  WIDEND_INLINE static Accumulator add(Accumulator total, Compute<T> x) { return total + (x == 0); }
};

bool has_zero(const Array& integers) {
  if (integers.size() == 1) return element(integers, 0).as<double>() == 0;
  const Array values = widened(integers);
  const Array count = Array::uninitialized({1}, DType::int64, values.context());
  const auto first = [](const Pass& pass) {
    with_type(pass.in.dtype(), [&]<class T>() {
      if constexpr (!kIsFloat<T>) reduce<T>(CountingZeros<T>(), pass.out, pass.in, pass.piece);
    });
  };
  reduce_in_passes(count, values.flat(), {1}, DType::int64, true, first, &add_pieces);
  return element(count, 0).as<index_t>() > 0;
}

// Whether a binary operator has any elements to compute in integers.
bool computes_integers(const Array& lhs, const Array& rhs) {
  return is_integer_or_bool(lhs.dtype()) && is_integer_or_bool(rhs.dtype()) && lhs.size() > 0 &&
         rhs.size() > 0;
}

// No integer stands for a quotient by 0.
template <class Op>
struct Quotient : Binary<Op> {
  void check_values(const Array& lhs, const Array& rhs) const {
    Binary<Op>::check_values(lhs, rhs);
    if (computes_integers(lhs, rhs) && has_zero(rhs)) {
      fail(ErrorKind::value, "integers cannot be divided by 0; floats give an infinity or NaN");
    }
  }
};

struct Divide : Quotient<Divide> {
  static constexpr bool kTakesComplex = true;
  static constexpr const char* kSameShapeName = "elemwise_div";
  static constexpr int kSparseRules = kWithNumber | kWithDenseRight | kOnlyCsrWithDense;
  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("broadcast_div").also_in_sparse(), kKeepInputs,
             "Divides elementwise: lhs / rhs. Integer division truncates towards zero, and refuses "
             "a divisor of 0.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) return 0;
      if (std::is_signed_v<T> && b == T(-1)) return negate(a);
    }
    return static_cast<T>(a / b);
  }
  template <class T>
  WIDEND_INLINE Complex<T> operator()(Complex<T> a, Complex<T> b) const {
    return divide(a, b);
  }
  static Array lhs_gradient(const Backward& b) { return b.dy / conjugate(b.input(1)); }
  struct DivisorBackprop {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T a, T b) const {
      return -(dy * (a / b / b));
    }
  };
  static Array rhs_gradient(const Backward& b) {
    if (!is_recording() && is_float(b.dy.dtype()))
      return mapped<Types::floats>(DivisorBackprop(), b.dy, b.input(0), b.input(1));
    return of_operands(b, [](Arrays in) { return -(in[0] * conjugate(in[1] / in[2] / in[2])); });
  }
};

// The remainder with the sign of `a`, for a divisor that is not zero.
template <class T>
WIDEND_INLINE T truncated_remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return math::fmod(a, b);
  } else {
    return std::is_signed_v<T> && b == T(-1) ? T(0) : static_cast<T>(a % b);
  }
}

// Whether truncating a quotient with this remainder rounded it up.
template <class T>
WIDEND_INLINE bool rounded_up(T remainder, T b) {
  return (remainder != 0) & ((remainder > 0) != (b > 0));
}

struct FloorDivide : Quotient<FloorDivide> {
  static void declare(Schema<FloorDivide>& op) {
    describe(op.name("_floor_divide"), kKeepNothing,
             "Floor division, elementwise: lhs // rhs, as in Python.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    if (b == 0) return Divide()(a, b);
    const T rest = truncated_remainder(a, b);
    T quotient = Divide()(subtract(a, rest), b);
    if constexpr (std::is_floating_point_v<T>) quotient = std::rint(quotient);
    return subtract(quotient, T(rounded_up(rest, b)));
  }
  // A quotient below 2^28 is never rounded to a whole double, unless the divisor is infinite.
  WIDEND_INLINE float operator()(float a, float b) const {
    const double exact = double{a} / b;
    const bool is_just_below = (exact == 0) & (a != 0) & ((a < 0) != (b < 0));
    const float unless_infinite = b == 0 ? 1 : a - a + 1;
    return static_cast<float>(is_just_below ? -1 : std::floor(exact)) * unless_infinite;
  }
};

struct Modulo : Binary<Modulo> {
  static void declare(Schema<Modulo>& op) {
    describe(op.name("broadcast_mod"), kKeepInputs,
             "The elementwise remainder lhs % rhs, with the sign of rhs. It is 0 where rhs is 0.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    if (b == 0) return 0;
    const T rest = truncated_remainder(a, b);
    const T choices[] = {rest, add(rest, b)};  // A branch could not be predicted.
    return choices[rounded_up(rest, b)];
  }
  static Array lhs_gradient(const Backward& b) { return b.dy; }
  // Where the divisor is 0 the remainder is too, whatever is divided.
  struct DivisorBackprop {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T a, T b) const {
      const T quotient = FloorDivide()(a, b);
      return b == 0 ? 0 : -(dy * quotient);
    }
  };
  static Array rhs_gradient(const Backward& b) {
    if (!is_recording() && is_float(b.dy.dtype()))
      return mapped<Types::floats>(DivisorBackprop(), b.dy, b.input(0), b.input(1));
    return of_operands(b, [](Arrays in) {
      const Array zero = call("logical_not", {in[2]});
      const Array quotient = call(FloorDivide(), {in[1], call("where", {zero, zero, in[2]})});
      return -(in[0] * quotient * call("logical_not", {zero}));
    });
  }
};

struct Power : Binary<Power> {
  static constexpr bool kTakesComplex = true, kHeavy = true;
  static void declare(Schema<Power>& op) {
    describe(op.name("broadcast_power"), kKeepInputs,
             "Raises to a power elementwise: lhs ** rhs. Integer powers are exact, and their "
             "exponents must not be negative.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T base, T exponent) const {
    if constexpr (std::is_floating_point_v<T>) {
      return exponent == 2 ? base * base : math::pow(base, exponent);
    } else {
      T result = 1;
      for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits; bits >>= 1) {
        if (bits & 1) result = multiply(result, base);
        base = multiply(base, base);
      }
      return result;
    }
  }
  template <class T>
  WIDEND_INLINE Complex<T> operator()(Complex<T> base, Complex<T> exponent) const {
    return power(base, exponent);
  }
  static bool is_two(const Array& x) {
    return x.size() == 1 && is_float(x.dtype()) && device_of(x).type == DeviceType::cpu &&
           element(x, 0).as<double>() == 2;
  }
  void check_values(const Array& base, const Array& exponent) const {
    Binary::check_values(base, exponent);
    if (!computes_integers(base, exponent)) return;
    if (const auto at = device_of(exponent).find_outside(exponent, 0, INT64_MAX)) {
      fail(ErrorKind::value, "an integer to the power ", element(exponent, *at),
           " is a fraction; make the base or the exponent a float");
    }
  }
  void forward(Device& device, const Array& out, const Array& base, const Array& exponent) const {
    is_two(exponent) ? Multiply().forward(device, out, base, base)
                     : Binary::forward(device, out, base, exponent);
  }
  struct BaseBackprop {
    static constexpr bool kHeavy = true;
    template <class T>
    WIDEND_INLINE T operator()(T dy, T base, T exponent) const {
      if (exponent == 0) return 0;
      return multiply(dy, multiply(exponent, Power()(base, subtract(exponent, T(1)))));
    }
  };
  struct ExponentBackprop {
    static constexpr bool kHeavy = true;
    template <class T>
    WIDEND_INLINE T operator()(T dy, T base, T exponent) const {
      if (base == 0 && exponent > 0) return 0;
      return cast<T>(cast<Real<T>>(multiply(dy, Power()(base, exponent))) *
                     math::log(cast<Real<T>>(base)));
    }
  };
  struct SquareBackprop {
    template <class T>
    WIDEND_INLINE T operator()(T dy, T base) const {
      return dy * (base + base);
    }
  };
  // 1 in place of each 0.
  static Array nonzero(const Array& x) {
    return x +
           astype(call("logical_not", {is_complex(x.dtype()) ? call("abs", {x}) : x}), x.dtype());
  }
  static Array lhs_gradient(const Backward& b) {
    if (!is_recording() && !is_complex(b.dy.dtype())) {
      return is_two(b.input(1)) ? mapped<Types::floats>(SquareBackprop(), b.dy, b.input(0))
                                : mapped(BaseBackprop(), b.dy, b.input(0), b.input(1));
    }
    const Array base = b.input(0), exponent = astype(b.input(1), b.dy.dtype());
    return b.dy * conjugate(exponent) * conjugate(call(Power(), {base, nonzero(exponent) - 1}));
  }
  static Array rhs_gradient(const Backward& b) {
    const Array base = b.input(0), exponent = b.input(1);
    if (is_complex(b.dy.dtype()))
      fail(ErrorKind::type, "a complex power has no gradient for its exponent");
    if (!is_recording()) return mapped(ExponentBackprop(), b.dy, base, exponent);
    return b.dy * call(Power(), {base, exponent}) *
           call("log", {nonzero(astype(base, b.dy.dtype()))});
  }
};

// The same operator without broadcasting.
template <class Op>
struct SameShape : Op {
  static void declare(Schema<SameShape>& op) {
    Op::declare(op);
    op.name(Op::kSameShapeName).also_in_sparse().info.doc += " The shapes must be equal.";
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    require_same_shape(lhs, "lhs", rhs, "rhs");
    return Op::infer(lhs, rhs);
  }
  std::optional<SType> infer_storage(Specs in) const {
    return Op::infer_storage(
        in, Op::kSparseRules | (std::is_same_v<Op, Multiply> ? kWithDenseLeft : 0));
  }
};

}  // namespace

WIDEND_REGISTER(Add, Subtract, Multiply, Divide, FloorDivide, Modulo, Power, SameShape<Add>,
                SameShape<Subtract>, SameShape<Multiply>, SameShape<Divide>);

Array operator+(const Array& a, const Array& b) { return call(Add(), {a, b}); }
Array operator-(const Array& a, const Array& b) { return call(Subtract(), {a, b}); }
Array operator*(const Array& a, const Array& b) { return call(Multiply(), {a, b}); }
Array operator/(const Array& a, const Array& b) { return call(Divide(), {a, b}); }

}  // namespace widend
