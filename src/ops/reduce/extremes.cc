// The largest and smallest elements, and where they are. NaN beats every number.
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "ops/common/elementwise.h"
#include "ops/common/ids.h"
#include "ops/common/reduction.h"

namespace widend {
namespace {

// T is a compute type.
template <class T, bool kLargest>
struct Best : PlainTotals<Best<T, kLargest>, T> {
  using Limits = std::numeric_limits<T>;

  WIDEND_INLINE static T start(index_t) {
    if constexpr (kIsFloat<T>) {
      return kLargest ? -Limits::infinity() : Limits::infinity();
    } else {
      return kLargest ? Limits::min() : Limits::max();
    }
  }
  WIDEND_INLINE static T add(T best, T x) {
    const T better = (kLargest ? x > best : x < best) ? x : best;  // One instruction, on x86.
    return x != x ? x : better;
  }
  WIDEND_INLINE static T merge(T a, T b) { return add(a, b); }
};

template <bool kLargest>
void best_of_pieces(const Array& out, const Array& in, index_t piece) {
  with_type(in.dtype(),
            [&]<class T>() { reduce<T>(Best<Compute<T>, kLargest>(), out, in, piece); });
}

void require_elements(const Shape& shape, index_t terms) {
  if (terms == 0)
    fail(ErrorKind::value, "shape ", shape, " has no elements along the reduced axes");
}

template <bool kLargest>
struct Extreme : Reduction {
  static void declare(Schema<Extreme>& op) {
    declare_axes(kLargest ? op.name("max", "max_axis") : op.name("min", "min_axis"));
    op.kept().keeps_output().composed_gradient().gives_mask(GivesMask::if_first_is);
    op.doc(kLargest ? "The largest value over axes, or NaN. Ties share the gradient equally."
                    : "The smallest value over axes, or NaN. Ties share the gradient equally.");
  }
  Spec infer(const Spec& data) const {
    require_elements(data.shape, terms(data.shape));
    return result(Promotion::common, data);
  }
  void forward(Device&, const Array& out, const Array& data) const {
    const auto pass = [](const Pass& p) { best_of_pieces<kLargest>(p.out, p.in, p.piece); };
    reduce_in_passes(out, data, kept_shape(data.shape()), data.dtype(), true, pass, pass);
  }
  struct Won {
    template <class T>
    WIDEND_INLINE T operator()(T x, T best) const {
      return ((x == best) | (x != x)) ? T(1) : T(0);
    }
  };
  Gradients gradient(const Backward& b) const {
    const Array won = mapped(Won(), b.input(0), aligned(b.output(), b));
    const Shape kept = kept_shape(won.shape());
    const DType counting = !is_float(won.dtype())          ? DType::int64
                           : won.dtype() == DType::float64 ? DType::float64
                                                           : DType::float32;
    Array ties = Array::uninitialized(kept, counting, won.context());
    sum_into(ties, won, kept);
    if (counting == DType::int64) {
      // Whole shares stay integers, so that no array of floats of the input's size is made.
      const Array dy = astype(aligned(b.dy, b), DType::int64), whole = dy / ties;
      if (builtins.all_equal(whole * ties, dy)) {
        return {call("broadcast_mul", {won, astype(whole, won.dtype())},
                     is_recording() ? Array() : won)};
      }
      ties = astype(ties, DType::float64);
    }
    const Array shares =
        call("broadcast_div", {aligned(b.dy, b), ties}, is_recording() ? Array() : ties);
    return {call("broadcast_mul", {won, shares},
                 is_recording() || !is_float(won.dtype()) ? Array() : won)};
  }
};

// Searches one piece of each line, for the first element that is the best of that piece.
template <class T>
struct FindInPiece {
  Writer positions;
  const T *in, *bests;
  const index_t* chosen;  // Null if there is only one piece.
  index_t length, inner, size, pieces;

  WIDEND_INLINE void operator()(index_t item) const {
    constexpr index_t kBlock = 32;
    const index_t outer = inner == 1 ? item : item / inner, column = item - outer * inner;
    const index_t piece = chosen ? chosen[item] : 0;
    const auto best = cast<Compute<T>>(bests[(outer * pieces + piece) * inner + column]);
    const auto is_best = [best](T stored) {
      const auto x = cast<Compute<T>>(stored);
      return (x == best) | (x != x);
    };
    const T* line = in + outer * length * inner + column;
    const index_t last = min(length, (piece + 1) * size) - 1;
    index_t at = piece * size;
    for (; inner == 1 && at + kBlock <= last; at += kBlock) {
      int found = 0;
      for (index_t i = 0; i < kBlock; ++i) found |= is_best(line[at + i]);
      if (found) break;
    }
    // A count of the misses before the first hit has no branch to mispredict.
    index_t missed = 1, first_hit = at;
    for (const index_t end = inner == 1 ? min(last, at + kBlock) : last; at < end; ++at)
      first_hit += missed &= !is_best(line[at * inner]);
    positions.set(item, first_hit);
  }
};

// Finding the pieces' best values vectorises. Only the winning piece is then read again.
template <bool kLargest>
void find_best(const Array& positions, const Array& in) {
  const index_t outer = in.shape()[0], length = in.shape()[1], inner = in.shape()[2];
  // Reading a column again takes a cache line for each element.
  const index_t piece = inner == 1 ? 1024 : 128, pieces = ceil_div(length, piece);
  const Array bests = empty_like(in, {outer, pieces, inner});
  best_of_pieces<kLargest>(bests, in, piece);
  Array chosen;
  if (pieces > 1) {
    chosen = Array::uninitialized({outer, inner}, DType::int64, in.context());
    find_best<kLargest>(chosen, bests);
  }
  with_type(in.dtype(), [&]<class T>() {
    const FindInPiece<T> find{Writer(positions),
                              in.data<T>(),
                              bests.data<T>(),
                              chosen ? chosen.data<index_t>() : nullptr,
                              length,
                              inner,
                              piece,
                              pieces};
    for_each(device_of(in), outer * inner, find, 4 * min(length, piece) + 16);
  });
}

template <bool kLargest>
struct ArgExtreme {
  std::optional<index_t> axis;
  bool keepdims = false;

  static void declare(Schema<ArgExtreme>& op) {
    op.name(kLargest ? "argmax" : "argmin").method().storage_dtypes(StorageDTypes::widened);
    op.input("data", "The input array.")
        .doc(cat("The index of the first ", kLargest ? "largest" : "smallest",
                 " value or NaN: in the input's dtype if that holds every index, else in int64.")
                 .c_str());
    op.param("axis", &ArgExtreme::axis,
             "The axis to search; by default the array is flattened first.");
    op.param("keepdims", &ArgExtreme::keepdims, "Keep each searched axis, with extent 1.");
  }
  Spec infer(const Spec& data) const {
    const Reduction reduction{axis ? Shape{*axis} : Shape(), keepdims};
    const index_t terms = reduction.terms(data.shape);
    require_elements(data.shape, terms);
    return {reduction.result_shape(data.shape), position_dtype({}, data.dtype, terms - 1)};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    find_best<kLargest>(out, data.reshaped(around_or_flat(data.shape(), axis)));
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

struct ArgmaxChannel : ArgExtreme<true> {
  ArgmaxChannel() { axis = 1; }

  static void declare(Schema<ArgmaxChannel>& op) {
    op.name("argmax_channel")
        .method()
        .doc("`argmax` along axis 1.")
        .input("data", "The input array.");
  }
};

}  // namespace

WIDEND_REGISTER(Extreme<true>, Extreme<false>, ArgExtreme<true>, ArgExtreme<false>, ArgmaxChannel);

void max_into(const Array& out, const Array& data, index_t axis) {
  call(Extreme<true>{{Shape{axis}}}, {data}, out);
}

std::pair<Scalar, Scalar> value_range(const Array& array) {
  const Array constant = array.detached();
  return {element(call("min", {constant}), 0), element(call("max", {constant}), 0)};
}

}  // namespace widend
