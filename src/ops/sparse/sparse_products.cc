#include "ops/sparse/sparse_products.h"

#include "device/device.h"
#include "device/transfer.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/csr_product.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

// The distinct columns of a csr matrix, and the matrix with only those.
std::pair<Array, Array> used_columns(const Array& csr) {
  SparseParts parts = csr.parts();
  const IdRule rule{.extent = csr.shape()[1]};
  const Array used = merge_rows({parts.indices}, rule.extent);
  parts.indices = rows_of(iota(used.size(), csr.context()), {parts.indices, rule, used});
  return {used, Array::sparse(SType::csr, {csr.shape()[0], used.size()}, parts)};
}

Array csr_times_dense(const Array& csr, const Array& table) {
  SparseParts parts = csr.parts();
  const Shape shape{csr.shape()[0], table.shape()[1]};
  if (parts.indices.size() == 0 || shape.size() == 0) return zeros_like(table, shape);
  parts.values = astype(parts.values, working_dtype(table.dtype()));
  const Array out = empty_like(table, shape);
  device_of(out).weighted_segment_sum(out, parts, table);
  return out;
}

// Ascending rows of a factor. They are csr if it is.
MatrixFactor some_rows(const MatrixFactor& factor, const Array& rows) {
  const Array& matrix = factor.matrix;
  const Lookup lookup{rows, {.extent = factor.rows()}};
  if (matrix.stype() == SType::csr) {
    return {factor.transposed ? unpacked_rows(packed_csr(matrix, true), rows, factor.rows())
                              : csr_rows(matrix, lookup),
            false};
  }
  if (!factor.transposed) return {gather_rows(matrix, lookup), false};
  const Array columns = empty_like(matrix, {matrix.shape()[0], rows.size()});
  device_of(matrix).gather(columns, matrix.reshaped(matrix.shape() + Shape{1}), lookup);
  return {columns, true};
}

// For a `b` that is not a transposed row_sparse matrix.
Array csr_times(const Array& csr, const MatrixFactor& b) {
  if (b.matrix.is_dense()) {
    return csr_times_dense(csr, b.transposed ? move_axis(b.matrix, 1, 0) : b.matrix);
  }
  const auto [used, narrow] = used_columns(csr);
  const Array rows = some_rows(b, used).matrix;
  return rows.is_dense() ? csr_times_dense(narrow, rows) : csr_times_csr(narrow, rows);
}

Product transposed(const Product& p) {
  return {{p.shape[1], p.shape[0]}, move_axis(p.core, 1, 0), p.columns, p.rows};
}

// The stored rows as csr, with every column.
Array packed(const Product& p) {
  if (!p.columns) return to_csr(p.core);
  const index_t rows = p.core.shape()[0], stored = p.columns.size();
  return Array::sparse(SType::csr, {rows, p.shape[1]},
                       {p.core.flat(), broadcast_to(p.columns, {rows, stored}).flat(),
                        iota(rows + 1, p.core.context()) * stored});
}

// The same as a dense matrix.
Array filled_in(const Product& p) {
  if (!p.columns) return to_dense(p.core);
  const Array out = zeros_like(p.core, {p.core.shape()[0], p.shape[1]});
  add_rows(out.reshaped(out.shape() + Shape{1}), sorted_lookup(p.columns, p.shape[1]),
           p.core.reshaped(p.core.shape() + Shape{1}));
  return out;
}

}  // namespace

Array Product::stored_as(SType stype) const {
  const bool has_whole_rows = core.is_dense() && !columns;
  if (!rows && stype == SType::dense) return filled_in(*this);
  if (has_whole_rows) {
    return in_storage(rows ? Array::sparse(SType::row_sparse, shape, {core, rows, {}}) : core,
                      stype);
  }
  const Array csr = packed(*this);
  if (!rows) return in_storage(csr, stype);
  if (stype != SType::row_sparse) return in_storage(csr_with_rows(csr, rows, shape[0]), stype);
  return Array::sparse(stype, shape, {densified(csr, "the stored rows"), rows, {}});
}

Product matrix_product(const MatrixFactor& a, const MatrixFactor& b) {
  const Shape shape{a.rows(), b.columns()};
  const SType left = a.matrix.stype(), right = b.matrix.stype();
  if (left == SType::row_sparse && !a.transposed) {
    const SparseParts stored = a.matrix.parts();
    const Product inner = matrix_product({stored.values, false}, b);
    return {shape, inner.core, stored.indices, inner.columns};
  }
  if (right == SType::row_sparse && b.transposed) {
    const SparseParts stored = b.matrix.parts();
    const Product inner = matrix_product(a, {stored.values, true});
    return {shape, inner.core, inner.rows, stored.indices};
  }
  // A row_sparse factor is now summed over its rows.
  if (left == SType::csr) {
    if (!a.transposed) return {shape, csr_times(a.matrix, b)};
    const PackedCsr columns = packed_csr(a.matrix, true);
    return {shape, csr_times(columns.csr, b), columns.rows};
  }
  if (right == SType::csr || (left == SType::dense && right == SType::row_sparse)) {
    return transposed(matrix_product(b.turned(), a.turned()));
  }
  if (left == SType::row_sparse) {
    const SparseParts stored = a.matrix.parts();
    return matrix_product({stored.values, true}, some_rows(b, stored.indices));
  }
  return {shape, dot(a.matrix, b.matrix, a.transposed, b.transposed)};
}

}  // namespace widend
