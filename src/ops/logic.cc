// Truth values, which are 1 or 0 in their operands' dtype, and choosing by them. Anything but zero
// is true, NaN included.
#include "core/transfer.h"
#include "ops/elementwise.h"

namespace widend {
namespace {

#define WIDEND_CONNECTIVE(Name, text, doc, symbol)                                        \
  struct Name : Binary<Name, Types::all> {                                                \
    static void declare(Schema<Name>& op) { describe(op.name(text), kKeepNothing, doc); } \
    template <class T>                                                                    \
    WIDEND_INLINE T operator()(T a, T b) const {                                          \
      return ((a != 0) symbol(b != 0)) ? T(1) : T(0);                                     \
    }                                                                                     \
  }

WIDEND_CONNECTIVE(And, "broadcast_logical_and", "1 where neither is 0, and 0 elsewhere.", &);
WIDEND_CONNECTIVE(Or, "broadcast_logical_or", "1 where either is not 0, and 0 elsewhere.", |);
WIDEND_CONNECTIVE(Xor, "broadcast_logical_xor", "1 where just one is 0, and 0 elsewhere.", ^);

#define WIDEND_PREDICATE(Name, text, doc, test)                     \
  struct Name : Unary<Name, Types::all> {                           \
    static void declare(Schema<Name>& op) {                         \
      describe(op, text, "1 where x is " doc ", and 0 elsewhere."); \
    }                                                               \
    template <class T>                                              \
    WIDEND_INLINE T operator()(T x) const {                         \
      return (test) ? T(1) : T(0);                                  \
    }                                                               \
  }

WIDEND_PREDICATE(Not, "logical_not", "0", x == 0);
WIDEND_PREDICATE(IsNan, "contrib.isnan", "NaN", x != x);
WIDEND_PREDICATE(IsInf, "contrib.isinf", "infinite", (x == x) & (subtract(x, x) != 0));
WIDEND_PREDICATE(IsFinite, "contrib.isfinite", "finite", subtract(x, x) == 0);

struct Where {
  static void declare(Schema<Where>& op) {
    op.name("where").also_in_sparse().linear().doc(
        "x where the condition is not 0, and y elsewhere.");
    op.input("condition", "Of any dtype, with x's shape; or with one axis, to choose whole rows.")
        .kept();
    op.input("x", "The array to choose where it holds.");
    op.input("y", "The other array, with the same shape and dtype.");
  }
  Spec infer(const Array& condition, const Array& x, const Array& y) const {
    require_same_dtype(x, "x", y, "y");
    require_same_shape(x, "x", y, "y");
    const Shape& shape = condition.shape();
    if (shape != x.shape() && shape != x.shape().slice(0, lesser(1, x.shape().rank()))) {
      fail(ErrorKind::value, "`condition` has shape ", shape, ", which is neither x's shape ",
           x.shape(), " nor its first axis");
    }
    return {x.shape(), x.dtype()};
  }

  template <class T>
  WIDEND_INLINE T operator()(T condition, T x, T y) const {
    return condition != 0 ? x : y;
  }
  static Array choose(const Array& out, const Array& condition, const Array& x, const Array& y) {
    Array truth = condition;
    if (condition.dtype() != out.dtype()) {
      // The output has room for it until each element is chosen.
      const bool whole = condition.size() == out.size();
      truth = whole ? out : Array::uninitialized(condition.shape(), out.dtype(), out.context());
      device_of(out).convert(truth, astype(condition, DType::boolean));
    }
    const Shape ones = Shape::filled(out.shape().rank() - truth.shape().rank(), 1);
    map(Where(), out, truth.reshaped(truth.shape() + ones), x, y);
    return out;
  }
  void forward(Device&, const Array& out, const Array& condition, const Array& x,
               const Array& y) const {
    choose(out, condition, x, y);
  }

  Gradients gradient(const Backward& b) const {
    const Array zero = full({}, 0, b.dy.dtype(), b.dy.context());
    const auto part = [&](index_t input, const Array& x, const Array& y) {
      if (!b.wants(input)) return Array();
      return choose(Array::uninitialized(b.dy.shape(), b.dy.dtype(), b.dy.context()), b.input(0), x,
                    y);
    };
    return {Array(), part(1, b.dy, zero), part(2, zero, b.dy)};
  }
};

}  // namespace

WIDEND_REGISTER(And, Or, Xor, Not, IsNan, IsInf, IsFinite, Where);

}  // namespace widend
