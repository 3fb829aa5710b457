// Truth values, which are 1 or 0 in their operands' dtype, and choosing by them. Anything but zero
// is true, NaN included.
#include "device/transfer.h"
#include "ops/elementwise/comparison.h"

namespace widend {
namespace {

template <class Op>
struct Connective : Predicate<Op> {
  // Rounding makes no number 0.
  static void without_common_dtype(const Array& out, const Array& lhs, const Array& rhs) {
    map_in(DType::float64, Op(), out, lhs, rhs);
  }
};

#define WIDEND_CONNECTIVE(Name, text, doc, symbol)                                        \
  struct Name : Connective<Name> {                                                        \
    static void declare(Schema<Name>& op) { describe(op.name(text), kKeepNothing, doc); } \
    template <class T>                                                                    \
    WIDEND_INLINE T operator()(T a, T b) const {                                          \
      return ((a != 0) symbol(b != 0)) ? T(1) : T(0);                                     \
    }                                                                                     \
  }

WIDEND_CONNECTIVE(And, "broadcast_logical_and",
                  "Logical and: 1 where both operands are nonzero, and 0 elsewhere.", &);
WIDEND_CONNECTIVE(Or, "broadcast_logical_or",
                  "Logical or: 1 where either operand is nonzero, and 0 elsewhere.", |);
WIDEND_CONNECTIVE(Xor, "broadcast_logical_xor",
                  "Exclusive or: 1 where exactly one operand is nonzero, and 0 elsewhere.", ^);

#define WIDEND_PREDICATE(Name, text, doc, test)                                                   \
  struct Name : Unary<Name, Types::all> {                                                         \
    static void declare(Schema<Name>& op) {                                                       \
      describe(op, text, "1 where x is " doc ", and 0 elsewhere.").gives_mask(GivesMask::always); \
    }                                                                                             \
    template <class T>                                                                            \
    WIDEND_INLINE T operator()(T x) const {                                                       \
      return (test) ? T(1) : T(0);                                                                \
    }                                                                                             \
  }

WIDEND_PREDICATE(Not, "logical_not", "0", x == 0);
WIDEND_PREDICATE(IsNan, "contrib.isnan", "NaN", x != x);
WIDEND_PREDICATE(IsInf, "contrib.isinf", "infinite", (x == x) & (subtract(x, x) != 0));
WIDEND_PREDICATE(IsFinite, "contrib.isfinite", "finite", subtract(x, x) == 0);

struct Where {
  static void declare(Schema<Where>& op) {
    op.name("where").also_in_sparse().linear().doc(
        "Selects elementwise: x where `condition` is nonzero, and y elsewhere.");
    op.storage_dtypes(StorageDTypes::taken).gives_mask(GivesMask::if_all_are);
    op.input("condition",
             "The mask, of any dtype: in the shape of `x`, or a vector that selects whole rows.")
        .own_dtype()
        .kept();
    op.input("x", "The values to take where `condition` is nonzero.");
    op.input("y", "The values to take where `condition` is 0, in the shape of `x`.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    for (PartialSpec& choice : in.subspan(1)) share_shape(out[0], choice);
    share_shape(in[1], out[0]);
  }
  Spec infer(const Spec& condition, const Spec& x, const Spec& y) const {
    require_same_shape(x, "x", y, "y");
    const Shape& shape = condition.shape;
    if (shape != x.shape && shape != x.shape.slice(0, min(1, x.shape.rank()))) {
      fail(ErrorKind::value, "`condition` has shape ", shape, ", which is neither x's shape ",
           x.shape, " nor its first axis");
    }
    return {x.shape, result_dtype(Promotion::common, x, y)};
  }

  template <class T>
  WIDEND_INLINE T operator()(T condition, T x, T y) const {
    return condition != 0 ? x : y;
  }
  static Array choose(const Array& out, const Array& condition, const Array& x, const Array& y) {
    if (out.dtype() == DType::uint64) {
      const auto bits = [&](const Array& array) {
        return astype(array, DType::uint64).reinterpreted(array.shape(), DType::int64);
      };
      choose(bits(out), condition, bits(x), bits(y));
      return out;
    }
    const auto aligned = [&](const Array& truth) {
      return truth.reshaped(truth.shape() +
                            Shape::filled(out.shape().rank() - truth.shape().rank(), 1));
    };
    if (condition.dtype() == out.dtype() || condition.dtype() == DType::boolean) {
      map(Where(), out, aligned(condition), x, y);
      return out;
    }
    // Converting the condition could make it 0, so it is negated in its own dtype. The output has
    // room for that until each element is chosen.
    const Array untrue = condition.size() == out.size() ? out : empty_like(out, condition.shape());
    const DType dtype = is_storage_dtype(condition.dtype()) ? DType::float64 : condition.dtype();
    map_in(dtype, Not(), untrue.reshaped(condition.shape()), condition);
    map(Where(), out, aligned(untrue), y, x);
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
