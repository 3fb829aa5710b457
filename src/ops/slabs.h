// Running a formula of several operators on a few rows at a time, so that its intermediate results
// stay small and in the cache.
#pragma once

#include "core/function_ref.h"
#include "widend/array.h"

namespace widend {

// Each row of the formula's result, which has `shape`, must come from that row of each operand. A
// row spans the axes after the first `batch_axes`, which all share. While the thread records, the
// formula runs once on the whole.
Array in_slabs(const Shape& shape, index_t batch_axes, const ArrayList& operands,
               FunctionRef<Array(Arrays)> formula);

}  // namespace widend
