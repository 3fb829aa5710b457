// Comparisons, which answer 1 or 0 in their operands' dtype, and the larger or smaller of two.
#include "ops/elementwise.h"

namespace widend {
namespace {

#define WIDEND_COMPARISON(Name, text, symbol)                                                 \
  struct Name : Binary<Name, Types::all> {                                                    \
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
  static void declare(Schema<Extreme>& op) {
    Extreme::describe(op.name(kLarger ? "broadcast_maximum" : "broadcast_minimum"),
                      Extreme::kKeepInputs,
                      kLarger ? "The larger of lhs and rhs, or NaN if either is."
                              : "The smaller of lhs and rhs, or NaN if either is.");
  }
  template <class T>
  WIDEND_INLINE static bool left_wins(T a, T b) {
    return (kLarger ? a >= b : a <= b) | (a != a);
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    return left_wins(a, b) ? a : b;
  }
  struct Chain {
    bool left;
    template <class T>
    WIDEND_INLINE T operator()(T dy, T a, T b) const {
      return left_wins(a, b) == left ? dy : T(0);
    }
  };
  static Array chain(const Backward& b, bool left) {
    const Array dy = is_recording() ? call("ones_like", {b.dy.detached()}) : b.dy;
    const Array passed = mapped(Chain{left}, dy, b.input(0), b.input(1));
    return is_recording() ? b.dy * passed : passed;
  }
  static Array lhs_gradient(const Backward& b) { return chain(b, true); }
  static Array rhs_gradient(const Backward& b) { return chain(b, false); }
};

}  // namespace

WIDEND_REGISTER(Equal, NotEqual, Greater, GreaterEqual, Lesser, LesserEqual, Extreme<true>,
                Extreme<false>);

}  // namespace widend
