// What the host program needs to reduce and lend the blocks of sharded arrays.
// Nothing here is recorded.
#pragma once

#include "widend/array.h"

namespace widend {

// Sums floats or complex numbers over the axes where `kept` has extent 1, and leaves the result in
// float64 or complex128.
Array wide_sum(const Array& data, const Shape& kept);

// The same elements of a dense array, which cannot be written through this handle.
Array read_only_alias(const Array& array);

// Throws if a write to these ascending int64 rows of a dense array would be refused.
void prepare_rows(const Array& array, const Array& rows);

}  // namespace widend
