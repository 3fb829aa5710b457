#include "ops/common/partial_gradient.h"

#include "device/device.h"
#include "device/transfer.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"

namespace widend {
namespace {

// A row_sparse array of `shape` from one whose rows are `per_row` equal pieces of its rows, and
// whose row 0 is piece `first`.
Array join_pieces(const Shape& shape, index_t per_row, index_t first, const SparseParts& pieces) {
  const Context context = pieces.values.context();
  const Array piece = pieces.indices + first;
  const Array row = piece / per_row;
  const Array rows = merge_rows({row}, shape[0]);
  const Array slot = rows_of(iota(rows.size(), context), {row, {.extent = shape[0]}, rows});
  const Array values =
      Array::zeros({rows.shape() + shape.slice(1), pieces.values.dtype()}, context);
  const Array narrow = as_matrix(pieces.values);
  put_rows(values.reshaped({rows.size() * per_row, narrow.shape()[1]}),
           {piece + (slot - row) * per_row, {.extent = rows.size() * per_row}}, narrow);
  return Array::sparse(SType::row_sparse, shape, {values, rows, {}});
}

// Adds a view's partial gradient to its base's.
struct AddThroughView {
  index_t offset;
  Shape view;
  Gradient inner;

  void operator()(const Array& dense) const { inner.add_to(dense.view(offset, view)); }
};

}  // namespace

Gradient lookup_gradient(const Shape& shape, index_t axis, const Lookup& lookup, const Array& dy) {
  Gradient gradient;
  gradient.add_to = [=](const Array& dense) {
    const Shape table = shape.around(axis);
    add_rows(dense.reshaped(table), lookup, dy.reshaped({table[0], lookup.ids.size(), table[2]}));
  };
  // Ids are sorted 2^23 at a time. More need wide sums of a band, and long segments wide pieces.
  const index_t ids = lookup.ids.size(), width = shape.slice(axis + 1).size();
  gradient.scratch_bytes = 64 * min(ids, 1 << 23) + (ids >> 23 ? 256 * kMiB : 0) + dy.size() / 64;
  gradient.runs = dy.size() / max(width, 1);
  gradient.run_bytes = width * size_of(dy.dtype());
  if (axis == 0 && !is_complex(dy.dtype()))
    gradient.as_row_sparse = [=] { return sum_rows(shape, lookup, dy); };
  return gradient;
}

Array written_rows_gradient(const Lookup& lookup, const Array& dy) {
  const index_t count = lookup.ids.size();
  const Shape shape{count, dy.shape()[1]};
  if (shape.size() == 0) return empty_like(dy, shape);
  const Segments segments = device_of(dy).sort_segments(lookup, 0, lookup.rule.extent);
  if (segments.rows.size() == count) return rows_of(dy, lookup).reshaped(shape);
  const Array gradient = zeros_like(dy, shape);
  put_rows(gradient, {last_positions(segments), {.extent = count}},
           rows_of(dy, {segments.rows, {.extent = dy.shape()[0]}}));
  return gradient;
}

Gradient stored_rows_gradient(const Array& rows) {
  const SparseParts parts = rows.parts();
  return lookup_gradient(rows.shape(), 0, sorted_lookup(parts.indices, rows.shape()[0]),
                         parts.values);
}

Gradient view_gradient(const Shape& shape, index_t offset, const Shape& view, Gradient inner) {
  // A view of a view is one view, so a chain of any length nests nothing.
  if (const auto* nested = inner.add_to.target<AddThroughView>()) {
    return view_gradient(shape, offset + nested->offset, nested->view, nested->inner);
  }
  Gradient gradient;
  gradient.add_to = AddThroughView{offset, view, inner};
  gradient.scratch_bytes = inner.scratch_bytes;
  gradient.runs = inner.runs;
  gradient.run_bytes = inner.run_bytes;
  gradient.range = {offset + inner.range.first, offset + min(inner.range.second, view.size())};
  if (!inner.as_row_sparse || shape.rank() == 0) return gradient;
  const index_t width = shape.slice(1).size(), piece = view.slice(1).size();
  if (width > 0 && piece > 0 && width % piece == 0 && offset % piece == 0) {
    gradient.as_row_sparse = [=, sparse = inner.as_row_sparse] {
      return join_pieces(shape, width / piece, offset / piece, sparse().parts());
    };
  }
  return gradient;
}

}  // namespace widend
