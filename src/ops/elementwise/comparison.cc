// Comparisons, which answer 1 or 0 in their operands' dtype, and the larger or smaller of two.
#include "ops/elementwise/comparison.h"

namespace widend {
namespace {

// Compares the bits of two numbers, each an int64, a uint64 or a float64.
struct ExactComparison {
  DType left, right;
  bool if_less, if_equal, if_greater, if_unordered;

  WIDEND_INLINE static double nearest(DType dtype, index_t bits) {
    if (dtype == DType::float64) return bits_as<double>(bits);
    return dtype == DType::int64 ? cast<double>(bits) : cast<double>(bits_as<std::uint64_t>(bits));
  }
  // What rounding to `rounded` took away.
  WIDEND_INLINE static index_t rest(DType dtype, index_t bits, double rounded) {
    const std::uint64_t whole = rounded < 0x1p64 ? cast<std::uint64_t>(rounded) : 0;
    return dtype == DType::float64 ? 0 : bits_as<index_t>(bits_as<std::uint64_t>(bits) - whole);
  }
  WIDEND_INLINE index_t operator()(index_t a, index_t b) const {
    const double x = nearest(left, a), y = nearest(right, b);
    if (x != y) return x < y ? if_less : x > y ? if_greater : if_unordered;
    const index_t difference = rest(left, a, x) - rest(right, b, y);
    return difference < 0 ? if_less : difference > 0 ? if_greater : if_equal;
  }

  void run(const Array& out, const Array& lhs, const Array& rhs) {
    const auto widest = [](DType dtype) {
      return dtype == DType::uint64      ? dtype
             : is_integer_or_bool(dtype) ? DType::int64
                                         : DType::float64;
    };
    left = widest(lhs.dtype());
    right = widest(rhs.dtype());
    out.writable();
    const auto compare = [&](index_t first, const Shape& shape, Arrays parts) {
      const auto bits = [](const Array& part, DType dtype) {
        return astype(part, dtype).reinterpreted(part.shape(), DType::int64);
      };
      const Array answers = Array::uninitialized(shape, DType::int64, out.context());
      map_as<index_t>(*this, answers, bits(parts[0], left), bits(parts[1], right));
      device_of(out).convert(out.view(first, shape), answers);
    };
    const Array operands[] = {lhs, rhs};
    for_each_slab(out.shape(), operands, slab_size(out.context()), compare);
  }
};

template <class Op>
struct Comparison : Predicate<Op> {
  static void without_common_dtype(const Array& out, const Array& lhs, const Array& rhs) {
    const auto holds = [](double a, double b) { return Op()(a, b) != 0; };
    ExactComparison{{}, {}, holds(0, 1), holds(0, 0), holds(1, 0), holds(NAN, 0)}.run(out, lhs,
                                                                                      rhs);
  }
};

#define WIDEND_COMPARISON(Name, text, symbol)                                                 \
  struct Name : Comparison<Name> {                                                            \
    static constexpr int kSparseRules = kWithNumber;                                          \
    static void declare(Schema<Name>& op) {                                                   \
      describe(op.name(text), kKeepNothing, "1 where lhs " #symbol " rhs, and 0 elsewhere."); \
    }                                                                                         \
    template <class T>                                                                        \
    WIDEND_INLINE T operator()(T a, T b) const {                                              \
      return a symbol b ? T(1) : T(0);                                                        \
    }                                                                                         \
  }

WIDEND_COMPARISON(Equal, "broadcast_equal", ==);
WIDEND_COMPARISON(NotEqual, "broadcast_not_equal", !=);
WIDEND_COMPARISON(Greater, "broadcast_greater", >);
WIDEND_COMPARISON(GreaterEqual, "broadcast_greater_equal", >=);
WIDEND_COMPARISON(Lesser, "broadcast_lesser", <);
WIDEND_COMPARISON(LesserEqual, "broadcast_lesser_equal", <=);

// NaN wins, and a tie goes to the left operand, as does its gradient.
template <bool kLarger>
struct Extreme : Binary<Extreme<kLarger>> {
  static constexpr GivesMask kGivesMask = GivesMask::if_all_are;

  static void declare(Schema<Extreme>& op) {
    Extreme::describe(
        op.name(kLarger ? "broadcast_maximum" : "broadcast_minimum"), Extreme::kKeepInputs,
        kLarger ? "The elementwise maximum of lhs and rhs, or NaN where either is NaN."
                : "The elementwise minimum of lhs and rhs, or NaN where either is NaN.");
  }
  template <class T>
  WIDEND_INLINE static bool left_wins(T a, T b) {
    return (kLarger ? a >= b : a <= b) | (a != a);
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return left_wins(a, b) ? a : b;
  }
  struct Backprop {
    bool left;
    template <class T>
    WIDEND_INLINE T operator()(T dy, T a, T b) const {
      return left_wins(a, b) == left ? dy : T(0);
    }
  };
  static Array chain(const Backward& b, bool left) {
    const Array dy = is_recording() ? call("ones_like", {b.dy.detached()}) : b.dy;
    const Array passed = mapped(Backprop{left}, dy, b.input(0), b.input(1));
    return is_recording() ? b.dy * passed : passed;
  }
  static Array lhs_gradient(const Backward& b) { return chain(b, true); }
  static Array rhs_gradient(const Backward& b) { return chain(b, false); }
};

}  // namespace

WIDEND_REGISTER(Equal, NotEqual, Greater, GreaterEqual, Lesser, LesserEqual, Extreme<true>,
                Extreme<false>);

}  // namespace widend
