#include "ops/sparse/sparse_rules.h"

#include "device/transfer.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"

namespace widend {
namespace {

using Apply = FunctionRef<Array(const Array&, const Array&)>;

Array with_alike(const Array& lhs, const Array& rhs, Apply apply) {
  const SparseParts a = lhs.parts(), b = rhs.parts();
  if (lhs.stype() == SType::csr) {
    const CsrUnion both = csr_union(a, b);
    return with_values(lhs, {{}, both.indices, both.indptr}, apply(both.left, both.right));
  }
  const IdRule rule{.extent = lhs.shape()[0]};
  const Array rows = merge_rows({a.indices, b.indices}, rule.extent);
  return with_values(lhs, {{}, rows, {}},
                     apply(rows_of(a.values, {rows, rule, a.indices}),
                           rows_of(b.values, {rows, rule, b.indices})));
}

// `apply` takes the sparse operand's values first.
Array with_dense(int rules, bool allowed, const Array& sparse, const Array& dense, Apply apply) {
  const SparseParts parts = sparse.parts();
  if (dense.shape().rank() == 0) {
    if (!(rules & kWithNumber)) return {};
    if (element(apply(number_like(sparse, 0).reshaped({1}), dense), 0).as<double>() != 0) return {};
    return with_values(sparse, parts, apply(parts.values, dense));
  }
  if (!allowed) return {};
  if (sparse.stype() == SType::csr) {
    if (broadcast_shapes(sparse.shape(), dense.shape()) != sparse.shape()) return {};
    return with_values(sparse, parts, apply(parts.values, dense_at_entries(parts, dense)));
  }
  if (dense.shape() != sparse.shape() || (rules & kOnlyCsrWithDense)) return {};
  const Array rows = rows_of(dense, {parts.indices, {.extent = dense.shape()[0]}});
  return with_values(sparse, parts, apply(parts.values, rows));
}

}  // namespace

Array with_values(const Array& sparse, const SparseParts& parts, const Array& values) {
  return Array::sparse(sparse.stype(), sparse.shape(), {values, parts.indices, parts.indptr});
}

Array sparse_binary(int rules, const Array& lhs, const Array& rhs, Apply apply) {
  if (rhs.is_dense()) return with_dense(rules, rules & kWithDenseRight, lhs, rhs, apply);
  if (lhs.is_dense()) {
    return with_dense(rules, rules & kWithDenseLeft, rhs, lhs,
                      [&](const Array& b, const Array& a) { return apply(a, b); });
  }
  const bool alike = lhs.stype() == rhs.stype() && lhs.shape() == rhs.shape();
  return alike && (rules & kWithAlike) ? with_alike(lhs, rhs, apply) : Array();
}

}  // namespace widend
