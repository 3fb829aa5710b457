#include "ops/common/row_sums.h"

#include <bit>

#include "core/complex.h"
#include "device/device.h"
#include "device/transfer.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// At most this many ids are sorted at once, at 32 bytes each.
constexpr index_t kChunkIds = index_t{1} << 23;
// At most this many wide sums, of 8 bytes each, are carried from chunk to chunk.
constexpr index_t kCarriedSums = index_t{1} << 24;

// Adds into a band of rows that has more ids than one sort may take, so it needs wide running sums.
void add_to_crowded_band(const Array& band, index_t first_row, const Lookup& lookup,
                         const Array& values) {
  Device& device = device_of(band);
  const Array sums = copy_of(band, wide_dtype(band.dtype()));
  for (index_t first = 0; first < lookup.ids.size(); first += kChunkIds) {
    const index_t last = min(first + kChunkIds, lookup.ids.size());
    const Segments segments =
        device.sort_segments(lookup.part(first, last), first_row, first_row + band.shape()[0]);
    device.segment_add(as_table(sums), segments, as_table(values.rows(first, last)));
  }
  device.convert(band, sums);
}

// Chunks are bands of the table, not ranges of the ids: a row that was finished in several chunks
// would be rounded in each. Neighbouring bands are taken together while one sort holds their ids.
void add_rows_in_bands(const Array& matrix, const Lookup& lookup, const Array& values) {
  Device& device = device_of(matrix);
  const index_t rows = matrix.shape()[0];
  const index_t band = std::bit_floor<std::uint64_t>(max(1, kCarriedSums / matrix.shape()[1]));
  const std::vector<index_t> counts = device.count_bands(lookup, band);
  for (index_t next = 0; next < std::ssize(counts);) {
    const index_t first = next * band;
    index_t ids = counts[next++];
    while (next < std::ssize(counts) && ids + counts[next] <= kChunkIds) ids += counts[next++];
    const index_t last = min(rows, next * band);
    if (ids > kChunkIds) {
      add_to_crowded_band(matrix.rows(first, last), first, lookup, values);
    } else if (ids > 0) {
      device.segment_add(as_table(matrix.rows(first, last)),
                         device.sort_segments(lookup, first, last), as_table(values));
    }
  }
}

// Each id is a segment of its own, so ranges of the ids round no row twice.
void add_sorted_rows(const Array& table, const Array& rows, const Array& values) {
  const Array numbers = iota(min(rows.size(), kChunkIds) + 1, rows.context());
  for (index_t first = 0; first < rows.size(); first += kChunkIds) {
    const index_t count = min(kChunkIds, rows.size() - first);
    const Array positions = numbers.rows(0, count);
    device_of(table).segment_add(table,
                                 {rows.rows(first, first + count), numbers.rows(0, count + 1),
                                  first == 0 ? positions : positions + first},
                                 values);
  }
}

SparseParts sum_in_one_sort(const Lookup& lookup, const Array& matrix) {
  Device& device = device_of(matrix);
  const Segments segments = device.sort_segments(lookup, 0, lookup.rows());
  const Array sums = Array::uninitialized({segments.rows.size(), matrix.shape()[1]}, matrix.dtype(),
                                          matrix.context());
  device.segment_sum(sums, segments, matrix);
  return {sums, segments.rows, {}};
}

// Sorts, although each term's rows ascend: a merge would save at most a fifth of the sort's time,
// and need a kernel on each device.
SparseParts merged(const std::vector<SparseParts>& terms, index_t extent) {
  std::vector<Array> rows, values;
  for (const SparseParts& term : terms) {
    rows.push_back(term.indices);
    values.push_back(as_matrix(term.values));
  }
  return sum_in_one_sort({concat(rows, 0), {.extent = extent}}, concat(values, 0));
}

// Sums each chunk of ids into wide rows, and rounds only when all of those have been merged.
SparseParts sum_in_chunks(const Lookup& lookup, const Array& matrix) {
  Device& device = device_of(matrix);
  std::vector<SparseParts> sums;
  index_t settled = 0, waiting = 0;
  for (index_t first = 0; first < lookup.ids.size(); first += kChunkIds) {
    const index_t last = min(first + kChunkIds, lookup.ids.size());
    const Segments segments = device.sort_segments(lookup.part(first, last), 0, lookup.rows());
    const Array wide = Array::zeros(
        {{segments.rows.size(), matrix.shape()[1]}, wide_dtype(matrix.dtype())}, matrix.context());
    device.segment_add(
        as_table(wide),
        {iota(segments.rows.size(), wide.context()), segments.starts, segments.positions},
        as_table(matrix.rows(first, last)));
    sums.push_back({wide, segments.rows, {}});
    // Merging only when the new sums outgrow the old keeps the total work linear.
    waiting += segments.rows.size();
    if (waiting > settled + kChunkIds || last == lookup.ids.size()) {
      sums = {merged(sums, lookup.rows())};
      settled = sums[0].indices.size();
      waiting = 0;
    }
  }
  return {copy_of(sums[0].values, matrix.dtype()), sums[0].indices, {}};
}

Array row_sparse_of(const Shape& shape, const SparseParts& sums) {
  const Array values = sums.values.reshaped(sums.indices.shape() + shape.slice(1));
  return Array::sparse(SType::row_sparse, shape, {values, sums.indices, {}});
}

}  // namespace

void add_rows(const Array& table, const Lookup& lookup, const Array& values) {
  if (values.size() == 0 || table.size() == 0) return;
  if (is_complex(table.dtype())) return add_rows(as_reals(table), lookup, as_reals(values));
  if (lookup.is_sorted_unique) return add_sorted_rows(table, lookup.ids, values);
  Device& device = device_of(table);
  if (lookup.ids.size() <= kChunkIds) {
    return device.segment_add(table, device.sort_segments(lookup, 0, lookup.rows()), values);
  }
  const auto step = [](const Array& array, index_t outer) {
    return array.rows(outer, outer + 1).reshaped(array.shape().slice(1));
  };
  for (index_t outer = 0; outer < table.shape()[0]; ++outer) {
    add_rows_in_bands(step(table, outer), lookup, step(values, outer));
  }
}

Array sum_rows(const Shape& shape, const Lookup& lookup, const Array& values) {
  const Array matrix = values.reshaped({lookup.ids.size(), shape.slice(1).size()});
  if (lookup.is_sorted_unique) return row_sparse_of(shape, {copy_of(matrix), lookup.ids, {}});
  // One sort serves any number of ids, if it takes no more memory than their values do.
  const bool one_sort = lookup.ids.size() <= kChunkIds || matrix.bytes() / lookup.ids.size() >= 32;
  return row_sparse_of(shape, (one_sort ? sum_in_one_sort : sum_in_chunks)(lookup, matrix));
}

Array merge_rows(const std::vector<Array>& lists, index_t extent) {
  return device_of(lists[0]).sort_segments({concat(lists, 0), {.extent = extent}}, 0, extent).rows;
}

Array add_row_sparse(Arrays terms) {
  if (terms.size() == 1) return terms[0];
  std::vector<SparseParts> parts;
  for (const Array& term : terms) parts.push_back(term.parts());
  return row_sparse_of(terms[0].shape(), merged(parts, terms[0].shape()[0]));
}

}  // namespace widend
