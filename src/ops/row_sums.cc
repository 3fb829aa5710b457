#include "ops/row_sums.h"

#include <bit>

#include "core/device.h"
#include "core/transfer.h"

namespace widend {
namespace {

// At most this many ids are sorted at once, at 32 bytes each.
constexpr index_t kChunkIds = index_t{1} << 23;
// At most this many wide sums, of 8 bytes each, are carried from chunk to chunk.
constexpr index_t kCarriedSums = index_t{1} << 24;

Array concatenated(const std::vector<Array>& parts) {
  index_t rows = 0;
  for (const Array& part : parts) rows += part.shape()[0];
  const Array whole = Array::uninitialized(Shape{rows} + parts[0].shape().slice(1),
                                           parts[0].dtype(), parts[0].context());
  index_t first = 0;
  for (const Array& part : parts) {
    assign(whole.rows(first, first + part.shape()[0]), part);
    first += part.shape()[0];
  }
  return whole;
}

// Adds into a band of rows that has more ids than one sort may take, so it needs wide running sums.
void add_to_crowded_band(const Array& band, index_t first_row, const Lookup& lookup,
                         const Array& values) {
  Device& device = device_of(band);
  const Array sums = copy_of(band, wide_dtype(band.dtype()));
  for (index_t first = 0; first < lookup.ids.size(); first += kChunkIds) {
    const index_t last = lesser(first + kChunkIds, lookup.ids.size());
    const Groups groups =
        device.group(lookup.part(first, last), first_row, first_row + band.shape()[0]);
    device.add_groups(as_table(sums), groups, as_table(values.rows(first, last)));
  }
  device.convert(band, sums);
}

// Chunks are bands of the table, not ranges of the ids: a row that was finished in several chunks
// would be rounded in each. Neighbouring bands are taken together while one sort holds their ids.
void add_rows_in_bands(const Array& matrix, const Lookup& lookup, const Array& values) {
  Device& device = device_of(matrix);
  const index_t rows = matrix.shape()[0];
  const index_t band = std::bit_floor<std::uint64_t>(greater(1, kCarriedSums / matrix.shape()[1]));
  const std::vector<index_t> counts = device.count_bands(lookup, band);
  for (index_t next = 0; next < std::ssize(counts);) {
    const index_t first = next * band;
    index_t ids = counts[next++];
    while (next < std::ssize(counts) && ids + counts[next] <= kChunkIds) ids += counts[next++];
    const index_t last = lesser(rows, next * band);
    if (ids > kChunkIds) {
      add_to_crowded_band(matrix.rows(first, last), first, lookup, values);
    } else if (ids > 0) {
      device.add_groups(as_table(matrix.rows(first, last)), device.group(lookup, first, last),
                        as_table(values));
    }
  }
}

// The distinct rows of a long lookup, found chunk by chunk.
Array distinct_rows(const Lookup& lookup) {
  std::vector<Array> lists;
  index_t merged = 0, waiting = 0;
  for (index_t first = 0; first < lookup.ids.size(); first += kChunkIds) {
    const Lookup chunk = lookup.part(first, lesser(first + kChunkIds, lookup.ids.size()));
    lists.push_back(device_of(lookup.ids).group(chunk, 0, lookup.rows()).rows);
    // Merging only when the new lists outgrow the old keeps the total work linear.
    waiting += lists.back().size();
    if (waiting > merged + kChunkIds) {
      lists = {merge_rows(lists, lookup.rows())};
      merged = lists[0].size();
      waiting = 0;
    }
  }
  return merge_rows(lists, lookup.rows());
}

}  // namespace

void add_rows(const Array& table, const Lookup& lookup, const Array& values) {
  if (values.size() == 0 || table.size() == 0) return;
  Device& device = device_of(table);
  if (lookup.ids.size() <= kChunkIds) {
    return device.add_groups(table, device.group(lookup, 0, lookup.rows()), values);
  }
  const auto step = [](const Array& array, index_t outer) {
    return array.rows(outer, outer + 1).reshaped(array.shape().slice(1));
  };
  for (index_t outer = 0; outer < table.shape()[0]; ++outer) {
    add_rows_in_bands(step(table, outer), lookup, step(values, outer));
  }
}

Array sum_rows(const Shape& shape, const Lookup& lookup, const Array& values) {
  Device& device = device_of(values);
  const Array matrix = values.reshaped({lookup.ids.size(), shape.slice(1).size()});
  const auto stored_shape = [&](const Array& rows) { return rows.shape() + shape.slice(1); };
  SparseParts parts;
  if (lookup.ids.size() <= kChunkIds) {
    const Groups groups = device.group(lookup, 0, lookup.rows());
    parts.indices = groups.rows;
    parts.values =
        Array::uninitialized(stored_shape(groups.rows), values.dtype(), values.context());
    device.sum_groups(as_matrix(parts.values), groups, matrix);
  } else {
    parts.indices = distinct_rows(lookup);
    parts.values = Array::zeros({stored_shape(parts.indices), values.dtype()}, values.context());
    add_rows(as_table(parts.values), {lookup.ids, lookup.rule, parts.indices}, as_table(matrix));
  }
  return Array::sparse(SType::row_sparse, shape, parts);
}

Array merge_rows(const std::vector<Array>& lists, index_t extent) {
  return device_of(lists[0]).group({concatenated(lists), {.extent = extent}}, 0, extent).rows;
}

Array add_row_sparse(Arrays terms) {
  if (terms.size() == 1) return terms[0];
  std::vector<Array> rows, values;
  for (const Array& term : terms) {
    const SparseParts parts = term.parts();
    rows.push_back(parts.indices);
    values.push_back(parts.values);
  }
  const Shape& shape = terms[0].shape();
  return sum_rows(shape, {concatenated(rows), {.extent = shape[0]}}, concatenated(values));
}

Gradient lookup_gradient(const Shape& shape, index_t axis, const Lookup& lookup, const Array& dy) {
  Gradient gradient;
  gradient.add_to = [=](const Array& dense) {
    const Shape table = shape.around(axis);
    add_rows(dense.reshaped(table), lookup, dy.reshaped({table[0], lookup.ids.size(), table[2]}));
  };
  if (axis == 0) gradient.as_row_sparse = [=] { return sum_rows(shape, lookup, dy); };
  return gradient;
}

}  // namespace widend
