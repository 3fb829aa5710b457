#include "ops/sparse/csr.h"

#include "ops/common/addresses.h"
#include "ops/common/lazy_rows.h"
#include "ops/sparse/csr_product.h"

namespace widend {
namespace {

Array integers(index_t count, Context context) {
  return Array::uninitialized({count}, DType::int64, context);
}

Array at(const Array& list, const Array& positions) {
  return rows_of(list, {positions, {.extent = list.size()}});
}

// How many of some ascending numbers are below limits[i], or else below i * step.
struct CountBelow {
  const index_t *numbers, *limits;
  index_t count, step;

  WIDEND_INLINE index_t operator()(index_t i) const {
    const index_t limit = limits ? limits[i] : i * step;
    return count > 0 && numbers[0] < limit ? last_at_most(numbers, count, limit - 1) + 1 : 0;
  }
};

// The indptr of `rows` rows, for entries with ascending keys of which each row has `step`.
Array starts_for(const Array& keys, index_t rows, index_t step) {
  const CountBelow below{keys.data<index_t>(), nullptr, keys.size(), step};
  return offsets_of(below, 0, checked_add(rows, 1), keys.context());
}

struct RowOfEntry {
  const index_t* starts;
  index_t rows;

  WIDEND_INLINE index_t operator()(index_t i) const { return last_at_most(starts, rows, i); }
};

struct IsDisordered {
  const index_t *starts, *columns;

  WIDEND_INLINE index_t operator()(index_t row) const {
    index_t faults = 0;
    for (index_t i = starts[row] + 1; i < starts[row + 1]; ++i)
      faults |= columns[i] <= columns[i - 1];
    return faults;
  }
};

struct IsNewCoordinate {
  const index_t *rows, *columns;

  WIDEND_INLINE index_t operator()(index_t i) const {
    return i == 0 || rows[i] != rows[i - 1] || columns[i] != columns[i - 1];
  }
};

// Walks a row of two matrices together. Without `columns`, it only counts the union's elements.
struct MergeRow {
  struct Side {
    const index_t *starts, *columns;
    index_t missing;  // The slot that stands for an element that is not stored.
    index_t* slots;
  };

  Side a, b;
  index_t *starts, *columns;

  WIDEND_INLINE void operator()(index_t row) const {
    index_t i = a.starts[row], j = b.starts[row], next = columns ? starts[row] : 0;
    for (const index_t a_end = a.starts[row + 1], b_end = b.starts[row + 1]; i < a_end || j < b_end;
         ++next) {
      const index_t left = i < a_end ? a.columns[i] : INT64_MAX;
      const index_t right = j < b_end ? b.columns[j] : INT64_MAX;
      if (columns) {
        columns[next] = min(left, right);
        a.slots[next] = left <= right ? i : a.missing;
        b.slots[next] = right <= left ? j : b.missing;
      }
      i += left <= right;
      j += right <= left;
    }
    if (!columns) starts[row + 1] = next;
  }
};

struct OffsetInDense {
  RowOfEntry row_of;
  const index_t* columns;
  index_t row_step, column_step;

  WIDEND_INLINE index_t operator()(index_t i) const {
    return (row_step ? row_of(i) * row_step : 0) + columns[i] * column_step;
  }
};

RowOfEntry row_finder(const SparseParts& csr) {
  return {csr.indptr.data<index_t>(), csr.indptr.size() - 1};
}

// The flat positions of a dense array's elements that are not 0.
Array nonzero_offsets(const Array& dense) {
  const Array written = nonzero_lazy_rows(dense.flat());
  if (!written) return call("_nonzero", {dense});
  return at(written, call("_nonzero", {at(dense.flat(), written)}));
}

// The numbers of a dense array's rows that are not all 0.
Array used_rows(const Array& dense) {
  const Array written = nonzero_lazy_rows(dense);
  const Array rows = written ? rows_of(dense, {written, {.extent = dense.shape()[0]}}) : dense;
  const Shape matrix = as_matrix(rows).shape();
  const Array used = Array::uninitialized({matrix[0]}, DType::boolean, dense.context());
  device_of(dense).sum(used, copy_of(rows, DType::boolean).reshaped(matrix + Shape{1}));
  const Array found = call("_nonzero", {used});
  return written ? at(written, found) : found;
}

}  // namespace

Array rows_of_entries(const SparseParts& csr) {
  return offsets_of(row_finder(csr), 0, csr.values.size(), csr.values.context());
}

Array csr_of_entries(const Shape& shape, const Array& rows, const Array& columns,
                     const Array& values) {
  const Context context = values.context();
  if (values.size() == 0) return Array::zeros({shape, values.dtype(), SType::csr}, context);
  Device& device = device_of(values);
  const auto order_of = [&](const Array& ids, index_t extent) {
    return device.sort_segments({ids, {.extent = extent}}, 0, extent).positions;
  };
  const Array by_column = order_of(columns, shape[1]);
  const Array order = at(by_column, order_of(at(rows, by_column), shape[0]));
  const Array sorted_rows = at(rows, order), sorted_columns = at(columns, order);
  const IsNewCoordinate is_new{sorted_rows.data<index_t>(), sorted_columns.data<index_t>()};
  const Array firsts = call("_nonzero", {offsets_of(is_new, 0, values.size(), context)});
  const Array starts =
      concat(ArrayList{firsts, full({1}, values.size(), DType::int64, context)}, 0);
  const Array sums = empty_like(values, firsts.shape());
  device.segment_sum(as_matrix(sums), {firsts, starts, order}, as_matrix(values));
  return Array::sparse(
      SType::csr, shape,
      {sums, at(sorted_columns, firsts), starts_for(at(sorted_rows, firsts), shape[0], 1)});
}

Array ordered_csr(const Shape& shape, const SparseParts& parts) {
  const Context context = parts.values.context();
  const IsDisordered check{parts.indptr.data<index_t>(), parts.indices.data<index_t>()};
  for (index_t first = 0; first < shape[0]; first += kOffsetsAtOnce) {
    const Array flags = offsets_of(check, first, min(shape[0], first + kOffsetsAtOnce), context);
    if (device_of(context).find_outside(flags, 0, 0)) {
      return csr_of_entries(shape, rows_of_entries(parts), parts.indices, parts.values);
    }
  }
  return Array::sparse(SType::csr, shape, parts);
}

Array to_csr(const Array& array) {
  if (array.stype() == SType::csr) return array;
  const Shape& shape = array.shape();
  const Array empty = Array::zeros({shape, array.dtype(), SType::csr}, array.context());
  const SparseParts stored = array.is_dense() ? SparseParts{array} : array.parts();
  const Array& dense = stored.values;
  if (dense.size() == 0) return empty;
  const Array offsets = nonzero_offsets(dense), values = at(dense.flat(), offsets);
  const Array starts = array.is_dense()
                           ? starts_for(offsets, shape[0], shape[1])
                           : starts_for(at(stored.indices, offsets / shape[1]), shape[0], 1);
  call("broadcast_mod", {offsets, number_like(offsets, shape[1])}, offsets);
  return Array::sparse(SType::csr, shape, {values, offsets, starts});
}

Array to_row_sparse(const Array& array) {
  if (array.stype() == SType::row_sparse) return array;
  const Array dense = to_dense(array);
  const Array result =
      Array::zeros({dense.shape(), dense.dtype(), SType::row_sparse}, dense.context());
  const Array rows = used_rows(dense);
  result.set_parts({rows_of(dense, {rows, {.extent = dense.shape()[0]}}), rows, {}});
  return result;
}

Array in_storage(const Array& array, SType stype) {
  if (stype == SType::dense) return to_dense(array);
  if (stype == SType::csr) return to_csr(array);
  if (array.stype() != SType::csr) return to_row_sparse(array);
  // Only the rows that store something are made dense.
  const PackedCsr used = packed_csr(array, false);
  const Array stored = densified(used.csr, "the stored rows");
  return Array::sparse(SType::row_sparse, array.shape(), {stored, used.rows, {}});
}

Array csr_block(const Array& csr, const Shape& start, const Shape& size) {
  const SparseParts whole = csr.parts();
  const Array bounds = whole.indptr.rows(start[0], start[0] + size[0] + 1);
  const auto first = element(bounds, 0).as<index_t>(),
             last = element(bounds, size[0]).as<index_t>();
  const Array values = whole.values.rows(first, last), starts = bounds - first;
  const Array columns = whole.indices.rows(first, last) - start[1];
  if (size[1] == csr.shape()[1]) {
    return Array::sparse(SType::csr, size, {copy_of(values), columns, starts});
  }
  const Array inside = call("broadcast_greater_equal", {columns, number_like(columns, 0)}) *
                       call("broadcast_lesser", {columns, number_like(columns, size[1])});
  const Array kept = call("_nonzero", {inside});
  const CountBelow below{kept.data<index_t>(), starts.data<index_t>(), kept.size(), 0};
  return Array::sparse(
      SType::csr, size,
      {at(values, kept), at(columns, kept), offsets_of(below, 0, starts.size(), csr.context())});
}

Array csr_rows(const Array& csr, const Lookup& lookup) {
  const SparseParts whole = csr.parts();
  const index_t rows = csr.shape()[0], count = lookup.ids.size();
  const Array firsts = rows_of(whole.indptr.rows(0, rows), lookup);
  const Array lengths = rows_of(whole.indptr.rows(1, rows + 1), lookup) - firsts;
  const Array starts = cumsum(concat(ArrayList{zeros_like(lengths, {1}), lengths}, 0), 0);
  const Array offsets = iota(element(starts, count).as<index_t>(), csr.context());
  const Array shifts = at(firsts - starts.rows(0, count), rows_of_entries({offsets, {}, starts}));
  call("broadcast_add", {offsets, shifts}, offsets);
  return Array::sparse(SType::csr, {count, csr.shape()[1]},
                       {at(whole.values, offsets), at(whole.indices, offsets), starts});
}

Array csr_with_rows(const Array& csr, const Array& rows, index_t extent) {
  SparseParts parts = csr.parts();
  parts.indptr = at(parts.indptr, starts_for(rows, extent, 1));
  return Array::sparse(SType::csr, {extent, csr.shape()[1]}, parts);
}

Array csr_stack(Arrays matrices) {
  ArrayList values, columns, starts{full({1}, 0, DType::int64, matrices[0].context())};
  index_t stored = 0, rows = 0;
  for (const Array& matrix : matrices) {
    const SparseParts parts = matrix.parts();
    values.push_back(parts.values);
    columns.push_back(parts.indices);
    starts.push_back(parts.indptr.rows(1, parts.indptr.size()) + stored);
    stored += parts.values.size();
    rows += matrix.shape()[0];
  }
  return Array::sparse(SType::csr, {rows, matrices[0].shape()[1]},
                       {concat(values, 0), concat(columns, 0), concat(starts, 0)});
}

CsrUnion csr_union(const SparseParts& left, const SparseParts& right) {
  if (left.indices.same_elements(right.indices) && left.indptr.same_elements(right.indptr)) {
    return {left.values, right.values, left.indices, left.indptr};
  }
  const Context context = left.values.context();
  const index_t rows = left.indptr.size() - 1;
  const index_t row_bytes = 32 * (1 + (left.values.size() + right.values.size()) / (rows + 1));
  const auto side = [](const SparseParts& csr) {
    return MergeRow::Side{csr.indptr.data<index_t>(), csr.indices.data<index_t>(),
                          csr.values.size()};
  };
  const Array counts = Array::zeros({{rows + 1}, DType::int64}, context);
  MergeRow merge{side(left), side(right), counts.writable<index_t>(), nullptr};
  for_each_scalar(device_of(context), rows, merge, row_bytes);

  const Array starts = cumsum(counts, 0);
  const auto total = element(starts, rows).as<index_t>();
  const Array columns = integers(total, context), a = integers(total, context),
              b = integers(total, context);
  merge.starts = starts.writable<index_t>();
  merge.columns = columns.writable<index_t>();
  merge.a.slots = a.writable<index_t>();
  merge.b.slots = b.writable<index_t>();
  if (total > 0) for_each_scalar(device_of(context), rows, merge, row_bytes);
  const auto values = [](const Array& stored, const Array& slots) {
    return rows_of(stored, {slots, {.extent = stored.size() + 1, .padding = stored.size()}});
  };
  return {values(left.values, a), values(right.values, b), columns, starts};
}

Array dense_at_entries(const SparseParts& csr, const Array& dense) {
  const Shape shape = Shape::filled(2 - dense.shape().rank(), 1) + dense.shape();
  const Array out = empty_like(dense, csr.values.shape());
  gather_at(out, dense,
            OffsetInDense{row_finder(csr), csr.indices.data<index_t>(), shape[0] > 1 ? shape[1] : 0,
                          shape[1] > 1});
  return out;
}

}  // namespace widend
