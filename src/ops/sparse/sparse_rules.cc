#include "ops/sparse/sparse_rules.h"

#include "device/transfer.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"

namespace widend {
namespace {

bool is_zero(const Array& array) { return element(array, 0).as<double>() == 0; }

Array with_alike(const Array& lhs, const Array& rhs, ApplyBinary apply) {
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

// In the next two, `apply` takes the sparse operand's values first.
bool stays_sparse(int rules, bool allowed, const Spec& sparse, const Spec& dense,
                  ApplyBinary apply) {
  if (dense.shape.rank() == 0) {
    return (rules & kWithNumber) && dense.number &&
           is_zero(apply(scalar_array(0, sparse.dtype, {}).reshaped({1}),
                         scalar_array(*dense.number, dense.dtype, {})));
  }
  if (!allowed) return false;
  if (sparse.stype == SType::csr)
    return broadcast_shapes(sparse.shape, dense.shape) == sparse.shape;
  return dense.shape == sparse.shape && !(rules & kOnlyCsrWithDense);
}

Array with_dense(const Array& sparse, const Array& dense, ApplyBinary apply) {
  const SparseParts parts = sparse.parts();
  if (dense.shape().rank() == 0) return with_values(sparse, parts, apply(parts.values, dense));
  if (sparse.stype() == SType::csr) {
    return with_values(sparse, parts, apply(parts.values, dense_at_entries(parts, dense)));
  }
  const Array rows = rows_of(dense, {parts.indices, {.extent = dense.shape()[0]}});
  return with_values(sparse, parts, apply(parts.values, rows));
}

}  // namespace

Array with_values(const Array& sparse, const SparseParts& parts, const Array& values) {
  return Array::sparse(sparse.stype(), sparse.shape(), {values, parts.indices, parts.indptr});
}

std::optional<SType> sparse_unary_storage(const Spec& data, ApplyUnary apply) {
  return is_zero(apply(scalar_array(0, data.dtype, {}))) ? std::optional(data.stype) : std::nullopt;
}

std::optional<SType> sparse_binary_storage(int rules, const Spec& lhs, const Spec& rhs,
                                           ApplyBinary apply) {
  const auto swapped = [&](const Array& b, const Array& a) { return apply(a, b); };
  const bool sparse =
      rhs.is_dense()   ? stays_sparse(rules, rules & kWithDenseRight, lhs, rhs, apply)
      : lhs.is_dense() ? stays_sparse(rules, rules & kWithDenseLeft, rhs, lhs, swapped)
                       : (rules & kWithAlike) && lhs.stype == rhs.stype && lhs.shape == rhs.shape;
  if (!sparse) return std::nullopt;
  return lhs.is_dense() ? rhs.stype : lhs.stype;
}

Array sparse_binary(const Array& lhs, const Array& rhs, ApplyBinary apply) {
  if (rhs.is_dense()) return with_dense(lhs, rhs, apply);
  if (!lhs.is_dense()) return with_alike(lhs, rhs, apply);
  return with_dense(rhs, lhs, [&](const Array& b, const Array& a) { return apply(a, b); });
}

}  // namespace widend
