#include "device/transfer.h"

#include "core/dtype_traits.h"
#include "device/device.h"
#include "memory/memory_budget.h"
#include "memory/pending_fill.h"

namespace widend {

Array scalar_array(const Scalar& value, DType dtype, Context context) {
  if (is_complex(dtype)) return copy_of(scalar_array(value, part_dtype(dtype), context), dtype);
  if (dtype != DType::boolean) require_held(dtype, value);
  const Array array = Array::uninitialized({}, dtype, context);
  with_stored_type(dtype, [&]<class T>() {
    const T stored = value.as<T>();
    device_of(context).upload(array, &stored);
  });
  return array;
}

Scalar element(const Array& array, index_t position) {
  return with_stored_type(array.dtype(), [&]<class T>() -> Scalar {
    T stored;
    device_of(array).download(&stored, array.view(position, {}));
    return cast<std::conditional_t<kIsFloat<T>, double, Compute<T>>>(stored);
  });
}

Array copy_of(const Array& array, DType dtype) {
  if (!array.is_dense()) {
    SparseParts parts = array.parts();
    parts.values = copy_of(parts.values, dtype);
    return Array::sparse(array.stype(), array.shape(), parts);
  }
  if (dtype == array.dtype() && stays_lazy(array)) return copy_to(array, array.context());
  const Array copy = Array::uninitialized(array.shape(), dtype, array.context());
  device_of(array).convert(copy, array);
  return copy;
}

Array copy_to(const Array& array, Context context) {
  if (array.is_dense()) {
    const Array copy = context.type == DeviceType::cpu && stays_lazy(array)
                           ? Array::zeros(array.spec(), context)
                           : Array::uninitialized(array.shape(), array.dtype(), context);
    assign(copy, array);
    return copy;
  }
  SparseParts parts = array.parts();
  for (Array* part : {&parts.values, &parts.indices, &parts.indptr}) {
    if (*part) *part = copy_to(*part, context);
  }
  return Array::sparse(array.stype(), array.shape(), parts);
}

void broadcast_into(const Array& out, const Array& from) {
  device_of(out).copy_strided(out, StridedView::all_of(out.shape()), from,
                              {0, out.shape(), broadcast_strides(from.shape(), out.shape())});
}

void copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                  const StridedView& from_view) {
  if (!to.is_dense() || !from.is_dense() || to.dtype() != from.dtype() ||
      !to.context().shares_memory_with(from.context()) || to_view.shape != from_view.shape) {
    fail(ErrorKind::type,
         "a strided copy needs dense arrays of one dtype and device, and views of one shape");
  }
  if (to_view.shape.size() == 0) return;
  to_view.check_within(to.shape());
  from_view.check_within(from.shape());
  device_of(to).copy_strided(to, to_view, from, from_view);
}

Array rows_of(const Array& dense, const Lookup& lookup) {
  const Array out = Array::uninitialized(Shape{lookup.ids.size()} + dense.shape().slice(1),
                                         dense.dtype(), dense.context());
  device_of(out).gather(out, as_table(dense), lookup);
  return out;
}

std::byte* writable_rows(const Array& table, const Array& rows) {
  const index_t count = rows.size();
  const index_t row_bytes = table.shape()[2] * size_of(table.dtype());
  const auto start = [&](index_t i) {
    const index_t row = i / count * table.shape()[1] + rows.data<index_t>()[i % count];
    return table.address() + row * row_bytes;
  };
  table.storage().fill(table.shape()[0] * count, row_bytes, start);
  table.storage().will_write_scattered(table.shape()[0] * count, row_bytes, start);
  table.storage().count_write();
  return const_cast<std::byte*>(table.address());
}

Array last_positions(const Segments& segments) {
  // One index further on, each stands where the next segment starts.
  const index_t count = segments.positions.size();
  const Array later = Array::uninitialized({count + 1}, DType::int64, segments.rows.context());
  device_of(later).convert(later.rows(1, count + 1), segments.positions);
  return rows_of(later, {segments.starts.rows(1, segments.starts.size()), {.extent = count + 1}});
}

void put_rows(const Array& matrix, const Lookup& lookup, const Array& values) {
  // Sorting takes up to 60 bytes an id, so many go in turns. A lazy array could refuse a later
  // turn.
  constexpr index_t kIdsAtOnce = 1 << 20;
  if (lookup.ids.size() > kIdsAtOnce && matrix.storage().lazy_bytes() == 0) {
    for (index_t first = 0; first < lookup.ids.size(); first += kIdsAtOnce) {
      const index_t last = min(lookup.ids.size(), first + kIdsAtOnce);
      put_rows(matrix, lookup.part(first, last), values.rows(first, last));
    }
    return;
  }
  const Segments segments = device_of(matrix).sort_segments(lookup, 0, lookup.rule.extent);
  device_of(matrix).scatter(
      matrix, segments.rows,
      rows_of(values, {last_positions(segments), {.extent = lookup.ids.size()}}));
}

namespace {

// Writes a sparse array's stored elements into a dense array of zeros.
void spread_into(const Array& zeros, const Array& sparse) {
  Device& device = device_of(zeros);
  const SparseParts parts = sparse.parts();
  if (sparse.stype() == SType::row_sparse) {
    return device.scatter(as_matrix(zeros), parts.indices, as_matrix(parts.values));
  }
  const Array positions = Array::uninitialized(parts.values.shape(), DType::int64, zeros.context());
  device.csr_positions(positions, parts, zeros.shape()[1]);
  put_rows(as_matrix(zeros.flat()), {positions, {.extent = zeros.size()}}, as_matrix(parts.values));
}

void copy_across(const Array& to, const Array& from) {
  if (to.context().type == from.context().type) {
    device_of(to).copy_from_peer(to, from);
  } else if (from.context().type == DeviceType::cpu) {
    from.storage().will_read({from.data(), from.bytes()});
    device_of(to).upload(to, from.data());
  } else {
    device_of(from).download(to.writable(), from);
  }
}

}  // namespace

Array to_dense(const Array& array) {
  if (array.is_dense()) return array;
  const Array dense = Array::zeros({array.shape(), array.dtype()}, array.context());
  spread_into(dense, array);
  return dense;
}

Array densified(const Array& array, std::string_view name) {
  if (array.is_dense()) return array;
  double bytes = static_cast<double>(size_of(array.dtype()));
  for (index_t extent : array.shape()) bytes *= static_cast<double>(extent);
  // The result is likely to be as large again.
  const bool spills = array.context().type == DeviceType::cpu && can_spill();
  if (bytes > 64 * kMiB &&
      2 * bytes > (spills ? 0x1p46 : static_cast<double>(device_of(array).memory_info().free))) {
    fail(ErrorKind::memory, "this would make `", name, "`, a ", array.stype(), " array of shape ",
         array.shape(), ", dense, and that takes ",
         bytes < 0x1p62 ? size_text(static_cast<index_t>(bytes)) : "over 2^62 bytes",
         ". Work on its `data`, or on some of its rows, instead",
         spills || array.context().type != DeviceType::cpu ? "" : "; or set a `spill_dir`");
  }
  return to_dense(array);
}

void assign(const Array& out, const Array& from) {
  if (out.same_elements(from)) return;
  if (!out.context().shares_memory_with(from.context())) {
    out.is_dense() && from.is_dense() ? copy_across(out, from)
                                      : assign(out, copy_to(from, out.context()));
  } else if (out.is_dense() && from.is_dense()) {
    if (try_assign_lazily(out, from)) return;
    device_of(out).convert(out, out.overlaps(from) ? copy_of(from) : from);
  } else if (out.is_dense()) {
    spread_into(out, from);  // If these rows do not fit in memory, `out` is still whole.
    device_of(out).zero(out);
    spread_into(out, from);
  } else if (out.stype() == from.stype()) {
    out.set_parts(copy_of(from).parts());
  } else {
    fail(ErrorKind::type, "a ", out.stype(), " array cannot receive a ", from.stype(),
         " one; convert that with tostype first");
  }
}

}  // namespace widend
