#include "ops/sparse/csr_product.h"

#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/sparse/csr.h"

namespace widend {
namespace {

// Sorting a term costs about as much as clearing and reading this many dense sums.
constexpr double kSumsPerTerm = 16;

// Adds up one row of the product. The terms come in the order that a stable sort gives them.
struct AddRow {
  struct Side {
    const index_t *starts, *columns;
    const double* values;
  };

  Side a, b;
  index_t width;
  double* sums;

  WIDEND_INLINE void operator()(index_t row) const {
    double* out = sums + row * width;
    for (index_t i = a.starts[row]; i < a.starts[row + 1]; ++i) {
      for (index_t j = b.starts[a.columns[i]], end = b.starts[a.columns[i] + 1]; j < end; ++j) {
        out[b.columns[j]] += a.values[i] * b.values[j];
      }
    }
  }
};

// The next two take float64 matrices.
Array dense_sums(const Array& a, const Array& b, index_t terms_per_row) {
  const auto side = [](const SparseParts& csr) {
    return AddRow::Side{csr.indptr.data<index_t>(), csr.indices.data<index_t>(),
                        csr.values.data<double>()};
  };
  const Array sums = zeros_like(a, {a.shape()[0], b.shape()[1]});
  for_each_scalar(device_of(a), a.shape()[0],
                  AddRow{side(a.parts()), side(b.parts()), b.shape()[1], sums.writable<double>()},
                  16 * terms_per_row);
  return sums;
}

// Lists every term, and sorts them by their positions.
Array sorted_sums(const Array& a, const Array& b) {
  const SparseParts left = a.parts();
  const SparseParts terms = csr_rows(b, {left.indices, {.extent = b.shape()[0]}}).parts();
  const Lookup owners{rows_of_entries(terms), {.extent = left.values.size()}};
  return csr_of_entries({a.shape()[0], b.shape()[1]}, rows_of(rows_of_entries(left), owners),
                        terms.indices, rows_of(left.values, owners) * terms.values);
}

index_t count_terms(const Array& a, const Array& b) {
  const index_t rows = b.shape()[0];
  const Array starts = b.parts().indptr;
  const Lookup named{a.parts().indices, {.extent = rows}};
  const Array lengths =
      rows_of(starts.rows(1, rows + 1), named) - rows_of(starts.rows(0, rows), named);
  return element(sum_to(lengths, {1}), 0).as<index_t>();
}

}  // namespace

PackedCsr packed_csr(const Array& csr, bool transposed) {
  const SparseParts parts = csr.parts();
  const Array rows = rows_of_entries(parts);
  const index_t extent = csr.shape()[transposed];
  const Segments segments = device_of(csr).sort_segments(
      {transposed ? parts.indices : rows, {.extent = extent}}, 0, extent);
  const Lookup order{segments.positions, {.extent = parts.values.size()}};
  const SparseParts packed =
      transposed ? SparseParts{rows_of(parts.values, order), rows_of(rows, order), segments.starts}
                 : SparseParts{parts.values, parts.indices, segments.starts};
  return {segments.rows,
          Array::sparse(SType::csr, {segments.rows.size(), csr.shape()[!transposed]}, packed)};
}

Array unpacked_rows(const PackedCsr& packed, const Array& ids, index_t extent) {
  // An id that is not stored finds 0, so an empty row is put first.
  const index_t count = packed.rows.size();
  SparseParts parts = packed.csr.parts();
  parts.indptr = concat(ArrayList{zeros_like(parts.indptr, {1}), parts.indptr}, 0);
  const Array slots =
      rows_of(iota(count, ids.context()) + 1, {ids, {.extent = extent}, packed.rows});
  return csr_rows(Array::sparse(SType::csr, {count + 1, packed.csr.shape()[1]}, parts),
                  {slots, {.extent = count + 1}});
}

Array csr_times_csr(const Array& a, const Array& b) {
  const index_t rows = a.shape()[0], width = b.shape()[1];
  const index_t terms = a.parts().values.size() == 0 ? 0 : count_terms(a, b);
  if (terms == 0) return Array::zeros({{rows, width}, a.dtype(), SType::csr}, a.context());
  const bool dense = static_cast<double>(rows) * static_cast<double>(width) <=
                     kSumsPerTerm * static_cast<double>(terms);
  const index_t terms_per_row = ceil_div(terms, rows);
  const Array wide = astype(b, DType::float64);
  ArrayList blocks;
  in_batches(rows, dense ? width : 4 * terms_per_row, [&](index_t first, index_t last) {
    const Array block =
        astype(csr_block(a, {first, 0}, {last - first, a.shape()[1]}), DType::float64);
    blocks.push_back(astype(
        dense ? dense_sums(block, wide, terms_per_row) : sorted_sums(block, wide), a.dtype()));
  });
  return blocks.size() == 1 ? blocks[0] : dense ? concat(blocks, 0) : csr_stack(blocks);
}

}  // namespace widend
