// When an elementwise operator's result is sparse. As in MXNet, only stored positions are computed,
// so the others stay 0 even where a dense operand is infinite or NaN.
#pragma once

#include <optional>

#include "core/function_ref.h"
#include "widend/array.h"

namespace widend {

// The operands with which a sparse one gives a sparse result.
enum SparseRule {
  kWithNumber = 1,      // If 0 and that number give 0.
  kWithAlike = 2,       // The same storage type and shape.
  kWithDenseRight = 4,  // For csr it may broadcast.
  kWithDenseLeft = 8,
  kOnlyCsrWithDense = 16,
};

// The same stored positions with other values.
Array with_values(const Array& sparse, const SparseParts& parts, const Array& values);

// The operator itself, on dense arrays.
using ApplyUnary = FunctionRef<Array(const Array&)>;
using ApplyBinary = FunctionRef<Array(const Array&, const Array&)>;

// The result's storage type, or nothing if it is dense. These try the operator on a zero.
std::optional<SType> sparse_unary_storage(const Spec& data, ApplyUnary apply);
std::optional<SType> sparse_binary_storage(int rules, const Spec& lhs, const Spec& rhs,
                                           ApplyBinary apply);

// For operands whose result is sparse.
Array sparse_binary(const Array& lhs, const Array& rhs, ApplyBinary apply);

}  // namespace widend
