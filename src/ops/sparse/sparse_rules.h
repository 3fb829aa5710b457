// When an elementwise operator's result is sparse. As in MXNet, only stored places are computed, so
// the others stay 0 even where a dense operand is infinite or NaN.
#pragma once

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

// The same stored places with other values.
Array with_values(const Array& sparse, const SparseParts& parts, const Array& values);

// No array if the result is dense. `apply` is the operator itself, and gets dense arrays.
Array sparse_binary(int rules, const Array& lhs, const Array& rhs,
                    FunctionRef<Array(const Array&, const Array&)> apply);

}  // namespace widend
