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

// Cuts `shape` into runs of at most `most` consecutive elements, and calls body(first element, the
// run's shape, each operand's part for it). The operands are dense and broadcast to `shape`.
void for_each_slab(const Shape& shape, Arrays operands, index_t most,
                   FunctionRef<void(index_t, const Shape&, Arrays)> body);

// How many elements of temporary arrays a device works well on.
index_t slab_size(Context context);

// Calls body(out, inputs) with all of them in `dtype`. Those of another one are converted a slab at
// a time, so that none is copied whole.
void in_one_dtype(DType dtype, const Array& out, Arrays inputs,
                  FunctionRef<void(const Array&, Arrays)> body);

}  // namespace widend
