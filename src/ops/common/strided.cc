#include "ops/common/strided.h"

#include <numeric>

#include "device/transfer.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/slabs.h"

namespace widend {

Array read_view(const Array& array, const StridedView& view) {
  view.check_within(array.shape());
  if (view.shape.size() == 0) return array.view(0, view.shape);
  if (view.is_contiguous()) return array.view(view.offset, view.shape);
  const Array copy = empty_like(array, view.shape);
  copy_view(copy, array, view);
  return copy;
}

void copy_view(const Array& out, const Array& array, const StridedView& view) {
  copy_strided(out, StridedView::all_of(view.shape), array, view);
}

void write_view(const Array& array, const StridedView& view, const Array& values) {
  const Shape& shape = view.shape;
  if (values.dtype() == array.dtype()) {
    return copy_strided(array, view, values, {0, shape, broadcast_strides(values.shape(), shape)});
  }
  const Shape dense = shape.strides();
  const auto write_slab = [&](index_t first, const Shape& slab, Arrays parts) {
    StridedView part{view.offset, slab, view.strides.slice(dense.rank() - slab.rank())};
    for (index_t axis = 0; first > 0 && axis < dense.rank(); ++axis) {
      part.offset += first / dense[axis] % view.shape[axis] * view.strides[axis];
    }
    write_view(array, part, copy_of(parts[0], array.dtype()));
  };
  for_each_slab(shape, {&values, 1}, slab_size(array.context()), write_slab);
}

Gradient strided_gradient(const Shape& whole, const StridedView& view, const Array& dy) {
  const Shape& shape = view.shape;
  Gradient part;
  if (shape.size() > 0 && view.is_contiguous() && whole.rank() > 0) {
    part.range = {view.offset, view.offset + shape.size()};
    part.as_row_sparse = [offset = view.offset, whole, dy] {
      // The view as a lookup of all its own rows, cut so that none straddles two of the input's.
      const index_t width = std::gcd(std::gcd(offset, dy.size()), whole.slice(1).size());
      const Shape rows{dy.size() / width, width};
      const Lookup all{iota(rows[0], dy.context()), {.extent = rows[0]}};
      return view_gradient(whole, offset, rows, lookup_gradient(rows, 0, all, dy)).as_row_sparse();
    };
  }
  const index_t last = shape.rank() - 1;
  const index_t run = last >= 0 && view.is_contiguous()      ? shape.size()
                      : last >= 0 && view.strides[last] == 1 ? shape[last]
                                                             : 1;
  part.scratch_bytes = 2 * dy.bytes();
  part.runs = dy.size() / max(run, 1);
  part.run_bytes = run * size_of(dy.dtype());
  part.add_to = [=](const Array& dense) { write_view(dense, view, read_view(dense, view) + dy); };
  part.put_among = [=](const Array& zeros) { write_view(zeros, view, dy); };
  return part;
}

}  // namespace widend
