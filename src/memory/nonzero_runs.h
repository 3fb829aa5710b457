// Going through a lazy array in time for what was written to it, and not for its shape.
#pragma once

#include <vector>

#include "core/storage.h"
#include "widend/array.h"

namespace widend {

// Visits ascending runs of a dense CPU array, outside of which every byte is zero.
void for_each_nonzero_run(const Array& array, FunctionRef<void(ByteRange)> visit);

// The rows that have a byte other than zero, ascending. It stops once it has more than `most`.
std::vector<index_t> nonzero_rows(const Array& array, index_t most);

}  // namespace widend
