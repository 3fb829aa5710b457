// A row of such a product is a weighted bag of the other matrix's rows, so `pool` computes it.
#include "ops/sparse_products.h"

#include "core/bags/jobs.h"
#include "core/transfer.h"
#include "ops/csr.h"
#include "ops/ops.h"

namespace widend {
namespace {

// out[r] is the sum of weights[i] * matrix[ids[i]] for i in [starts[r], starts[r + 1]).
Array pooled(const Array& matrix, Array ids, const Array& weights, const Array& starts) {
  const Shape shape{starts.size() - 1, matrix.shape()[1]};
  if (ids.size() == 0 || shape.size() == 0) return zeros_like(weights, shape);
  Array table = matrix;
  if (!matrix.is_dense()) {
    const SparseParts stored = matrix.parts();
    const IdRule rule{.extent = matrix.shape()[0]};
    const Array used = device_of(ids).group({ids, rule}, 0, rule.extent).rows;
    table = rows_of(stored.values, {used, rule, stored.indices});
    ids = rows_of(iota(used.size(), ids.context()), {ids, rule, used});
  }
  const RowFormat format{table.dtype()};
  const Feature feature{table.data(), table.shape()[0], shape[1], 0, 0, ids.size(), 0, shape[0]};
  const Array out = Array::uninitialized(shape, format.result(), table.context());
  device_of(out).pool(
      out, {{feature}, format, Pooling::sum, ids, {}, starts, astype(weights, format.real())});
  return astype(out, table.dtype());
}

}  // namespace

Array csr_times(const Array& csr, const Array& other) {
  const SparseParts parts = csr.parts();
  return pooled(other, parts.indices, parts.values, parts.indptr);
}

Array csr_transposed_times(const Array& csr, const Array& other) {
  const SparseParts parts = csr.parts();
  const index_t columns = csr.shape()[1];
  const Groups groups = device_of(csr).group({parts.indices, {.extent = columns}}, 0, columns);
  const Lookup by_column{groups.positions, {.extent = parts.values.size()}};
  const Array sums = pooled(other, rows_of(rows_of_entries(parts), by_column),
                            rows_of(parts.values, by_column), groups.starts);
  return Array::sparse(SType::row_sparse, {columns, other.shape()[1]}, {sums, groups.rows, {}});
}

}  // namespace widend
