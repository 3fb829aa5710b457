// Sums, means and products.
#include "core/offset_calculator.h"
#include "ops/common/elementwise.h"
#include "ops/common/reduction.h"

namespace widend {
namespace {

struct Sum : Reduction {
  static void declare(Schema<Sum>& op) {
    op.name("sum", "sum_axis").takes_complex().also_in_sparse().composed_gradient();
    op.doc(
        "Sums over axes. Floats add up in float64 and are rounded once; integers and bool give "
        "int64.");
    declare_axes(op);
    op.sparse();
  }
  void forward(Device&, const Array& out, const Array& data) const {
    sum_into(out, data, kept_shape(data.shape()));
  }
  Gradients gradient(const Backward& b) const {
    return {broadcast_to(aligned(b.dy, b), b.spec(0).shape)};
  }
};

struct Mean : Reduction {
  static void declare(Schema<Mean>& op) {
    op.name("mean").takes_complex().also_in_sparse().composed_gradient();
    op.doc("Averages over axes. Integers give a float.");
    declare_axes(op);
    op.sparse();
  }
  Spec infer(const Spec& data) const { return result(Promotion::real, data); }
  // It divides in the wide dtype, which can hold the number of terms.
  void forward(Device& device, const Array& out, const Array& data) const {
    const Array sums = real_sums(data, kept_shape(data.shape()));
    device.convert(out,
                   call("broadcast_div", {sums, number_like(sums, terms(data.shape()))}, sums));
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const Array share = astype(b.dy, wide_dtype(b.dy.dtype())) / terms(shape);
    return {broadcast_to(aligned(astype(share, b.dy.dtype()), b), shape)};
  }
};

struct NanSum : Reduction {
  template <class T>
  struct Reducer : Sums<double> {
    WIDEND_INLINE static double add(double total, Compute<T> x) { return total + (x == x ? x : 0); }
  };

  static void declare(Schema<NanSum>& op) {
    declare_axes(op.name("nansum").composed_gradient().doc("Like `sum`, with NaN counted as 0."));
    op.kept();
  }
  void forward(Device&, const Array& out, const Array& data) const {
    const Shape kept = kept_shape(data.shape());
    if (!is_float(data.dtype())) return sum_into(out, data, kept);
    const auto first = [](const Pass& pass) {
      with_type_among<Types::floats>(pass.in.dtype(), [&]<class T>() {
        reduce<T>(Reducer<T>(), pass.out, pass.in, pass.piece);
      });
    };
    reduce_in_passes(out, data, kept, DType::float64, true, first, &add_pieces);
  }
  Gradients gradient(const Backward& b) const {
    const Array x = b.input(0).detached();
    return {aligned(b.dy, b) * call("broadcast_equal", {x, x})};
  }
};

template <class Total>
struct Products : PlainTotals<Products<Total>, Total> {
  WIDEND_INLINE static Total start(index_t) { return 1; }
  WIDEND_INLINE static Total merge(Total a, Total b) { return a * b; }
};

template <class T>
struct Multiplying : Products<Wide<T>> {
  bool skips_nan;

  WIDEND_INLINE Wide<T> add(Wide<T> total, Compute<T> x) const {
    return total * cast<Wide<T>>((skips_nan & (x != x)) ? Compute<T>(1) : x);
  }
};

void multiply_into(const Array& out, const Array& data, const Shape& kept, bool skips_nan) {
  const auto multiply = [&](const Pass& pass) {
    // A NaN that comes of 0 times infinity in an earlier pass stays.
    const bool skips = std::exchange(skips_nan, false);
    with_type(pass.in.dtype(), [&]<class T>() {
      reduce<T>(Multiplying<T>{{}, skips}, pass.out, pass.in, pass.piece);
    });
  };
  reduce_in_passes(out, data, kept, wide_dtype(data.dtype()), true, multiply, multiply);
}

// Dividing by an element gives the product of the others, except where there are zeros.
struct ProductOfOthers {
  Writer dx;
  Reader xs, dy, products, zeros;  // The products leave out the zeros, which are counted.
  OffsetCalculator<1> results;
  bool skips_nan;
  index_t width, run, runs;

  // An item is a run along the layout's last axis.
  WIDEND_INLINE void operator()(index_t item) const {
    const index_t row = runs == 1 ? item : quotient(item, runs), column = (item - row * runs) * run;
    index_t i = row * width + column, result[1];
    results.locate(i, result);
    for (const index_t end = i + min(run, width - column); i < end; ++i) {
      const double x = xs.get(i);
      const bool counts = zeros.get(result[0]) == (x == 0) && !(skips_nan && x != x);
      dx.set(i, counts ? dy.get(result[0]) * (products.get(result[0]) / (x == 0 ? 1 : x)) : 0);
      result[0] += results.strides[0][results.rank - 1];
    }
  }
};

// The same, where no product has lost anything: none is 0, subnormal, infinite or NaN.
struct WithoutFactor {
  template <class T>
  WIDEND_INLINE T operator()(T dy, T product, T x) const {
    const auto derivative = static_cast<T>(dy * (double{product} / x));
    return x != x ? 0 : derivative;
  }
};

bool are_normal(const Array& products) {
  const auto [least, greatest] = value_range(call("abs", {products}));
  return least.as<double>() >= std::numeric_limits<float>::min() &&
         std::isfinite(greatest.as<double>());
}

template <bool kSkipsNan>
struct Prod : Reduction {
  static void declare(Schema<Prod>& op) {
    declare_axes(
        op.name(kSkipsNan ? "nanprod" : "prod").keeps_output().gives_mask(GivesMask::if_first_is));
    op.kept().doc(kSkipsNan
                      ? "Like `prod`, with NaN counted as 1."
                      : "Multiplies over axes. Floats do so in float64, and integers in int64.");
  }
  void forward(Device&, const Array& out, const Array& data) const {
    multiply_into(out, data, kept_shape(data.shape()), kSkipsNan);
  }
  Gradients gradient(const Backward& b) const {
    const Array x = astype(b.input(0), b.dy.dtype());
    const Shape kept = kept_shape(x.shape());
    if (!is_half(x.dtype()) && is_float(x.dtype()) && x.size() > 0 && are_normal(b.output())) {
      const Array dx = empty_like(x, x.shape());
      with_real(x.dtype(), [&]<class T>() {
        map_as<T>(WithoutFactor(), dx, b.dy.reshaped(kept), b.output().reshaped(kept), x);
      });
      return {dx};
    }
    const Array products = Array::uninitialized(kept, wide_dtype(x.dtype()), x.context());
    const Array zeros = empty_like(products, kept);
    // The result has room for the marks of the zeros, and then for the factors without them.
    const Array dx = call("logical_not", {x});
    sum_into(zeros, dx, kept);
    multiply_into(products, call("broadcast_add", {dx, x}, dx), kept, kSkipsNan);
    const OffsetCalculator<1> results(x.shape(), {broadcast_strides(kept, x.shape())});
    const index_t width = max(results.extents[results.rank - 1], 1);
    const index_t run = min(width, run_length(device_of(x))), runs = ceil_div(width, run);
    const ProductOfOthers derivative{Writer(dx),    Reader(x), Reader(b.dy), Reader(products),
                                     Reader(zeros), results,   kSkipsNan,    width,
                                     run,           runs};
    for_each_scalar(device_of(x), x.size() / width * runs, derivative, 32 * run);
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(Sum, Mean, NanSum, Prod<false>, Prod<true>);

void mean_into(const Array& out, const Array& data, index_t axis) {
  call(Mean{{Shape{axis}}}, {data}, out);
}

Array sum_to(const Array& array, const Shape& shape) {
  if (array.shape() == shape) return array;
  const Shape padded = Shape::filled(max(0, array.shape().rank() - shape.rank()), 1) + shape;
  Shape axes;
  for (index_t axis = 0; axis < array.shape().rank(); ++axis) {
    if (padded[axis] == 1 && array.shape()[axis] != 1) axes.push_back(axis);
  }
  return reshape(axes.rank() ? call(Sum{{axes}}, {array}) : array, shape);
}

}  // namespace widend
