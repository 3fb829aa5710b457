#include "ops/common/reduction.h"

#include "device/transfer.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"

namespace widend {
namespace {

// The neighbouring reduced axes [first, last) with the most elements.
std::pair<index_t, index_t> longest_run(const Shape& shape, const Shape& kept) {
  std::pair<index_t, index_t> best{0, 0};
  for (index_t first = 0, last = 1, most = 1; last <= shape.rank(); ++last) {
    if (kept[last - 1] != 1) first = last;
    if (const index_t size = shape.slice(first, last).size(); size > most) {
      most = size;
      best = {first, last};
    }
  }
  return best;
}

template <class T>
struct AddingAsReals : Sums<double> {
  WIDEND_INLINE static double add(double total, T x) { return total + cast<double>(x); }
};

void sum_sparse_into(const Array& out, const Array& data, const Shape& kept) {
  const SparseParts parts = data.parts();
  if (out.size() == 1) {
    return sum_into(out, parts.values, Shape::filled(parts.values.shape().rank(), 1));
  }
  if (data.stype() == SType::row_sparse) {
    if (kept[0] == 1) return sum_into(out, parts.values, kept);
    const Array sums = empty_like(out, parts.indices.shape() + kept.slice(1));
    sum_into(sums, parts.values, sums.shape());
    return assign(out.reshaped(kept),
                  Array::sparse(SType::row_sparse, kept, {sums, parts.indices}));
  }
  if (kept == data.shape()) return assign(out.reshaped(kept), copy_of(data, out.dtype()));
  const Array ids = kept[0] == 1 ? parts.indices : rows_of_entries(parts);
  const Array values = astype(parts.values, out.dtype());
  device_of(out).zero(out);
  add_rows(out.reshaped({1, out.size(), 1}), {ids, {.extent = out.size()}},
           values.reshaped({1, values.size(), 1}));
}

}  // namespace

void reduce_in_passes(const Array& out, const Array& data, const Shape& kept, DType carried,
                      bool in_pieces, FunctionRef<void(const Pass&)> first,
                      FunctionRef<void(const Pass&)> later) {
  if (data.size() == 0) return first({out, data.reshaped({out.size(), 0, 1}), 1, kept});
  Array in = data;
  for (bool begun = false;; begun = true) {
    Shape shape = in.shape();
    const auto [from, to] = longest_run(shape, kept);
    const Shape three{shape.slice(0, from).size(), shape.slice(from, to).size(),
                      shape.slice(to).size()};
    for (index_t axis = from; axis < to; ++axis) shape[axis] = 1;
    const Shape reduced_shape = shape;
    const index_t piece = !in_pieces ? three[1] : three[2] < 8 ? 16384 : 2048;
    if (from < to) shape[from] = ceil_div(three[1], piece);
    const bool last = shape == kept;
    const Array totals = last ? out : Array::uninitialized(shape, carried, out.context());
    (begun ? later : first)({totals, in.reshaped(three), piece, reduced_shape});
    if (last) return;
    in = totals;
  }
}

void add_pieces(const Pass& pass) {
  with_type_among<Types::numbers>(
      pass.in.dtype(), [&]<class T>() { reduce<T>(Adding<T>(), pass.out, pass.in, pass.piece); });
}

void sum_into(const Array& out, const Array& data, const Shape& kept) {
  if (!data.is_dense()) return sum_sparse_into(out, data, kept);
  if (is_complex(data.dtype())) {
    return sum_into(as_reals(out), as_reals(data).reshaped(data.shape() + Shape{2}),
                    kept + Shape{2});
  }
  Device& device = device_of(out);
  if (data.size() == 0) return device.zero(out);
  if (data.size() == out.size()) return device.convert(out, data);
  const auto sum = [&](const Pass& pass) { device.sum(pass.out, pass.in); };
  reduce_in_passes(out, data, kept, wide_dtype(data.dtype()), false, sum, sum);
}

Array real_sums(const Array& data, const Shape& kept) {
  const DType dtype = is_complex(data.dtype()) ? DType::complex128 : DType::float64;
  const Array sums = Array::uninitialized(kept, dtype, data.context());
  const bool could_wrap = data.dtype() == DType::int64 ||
                          (data.dtype() == DType::int32 && data.is_dense() && data.size() >> 32);
  if (!could_wrap || !data.is_dense()) {
    sum_into(sums, could_wrap ? copy_of(data, dtype) : data, kept);
    return sums;
  }
  const auto first = [](const Pass& pass) {
    pass.in.dtype() == DType::int64
        ? reduce<index_t>(AddingAsReals<index_t>(), pass.out, pass.in, pass.piece)
        : reduce<std::int32_t>(AddingAsReals<std::int32_t>(), pass.out, pass.in, pass.piece);
  };
  reduce_in_passes(sums, data, kept, dtype, true, first, &add_pieces);
  return sums;
}

Shape Reduction::reduced_axes(const Shape& shape) const {
  if (!axis || axis->rank() == 0) return Shape::filled(shape.rank(), 1);
  Shape reduced = Shape::filled(shape.rank(), exclude);
  for (index_t named : distinct_axes(*axis, shape)) reduced[named] = !exclude;
  return reduced;
}

Shape Reduction::kept_shape(const Shape& shape) const {
  Shape kept = reduced_axes(shape);
  for (index_t i = 0; i < shape.rank(); ++i) kept[i] = kept[i] ? 1 : shape[i];
  return kept;
}

Shape Reduction::result_shape(const Shape& shape) const {
  const Shape reduced = reduced_axes(shape);
  Shape result;
  for (index_t i = 0; i < shape.rank(); ++i) {
    if (keepdims || !reduced[i]) result.push_back(reduced[i] ? 1 : shape[i]);
  }
  return at_least_one_axis(result);
}

index_t Reduction::terms(const Shape& shape) const {
  Shape extents = reduced_axes(shape);
  for (index_t i = 0; i < shape.rank(); ++i) extents[i] = extents[i] ? shape[i] : 1;
  return extents.size();
}

}  // namespace widend
