// Adding to a sparse gradient buffer.
#pragma once

#include <functional>

#include "widend/array.h"

namespace widend {

// Does all of sparse += term that can be refused, and returns the part that makes the change. The
// two are alike in shape, dtype and storage type. For row_sparse floats, the time follows the rows
// of `term`. The caller holds a SparseWriteLock until the change is made.
std::function<void()> plan_accumulate(const Array& sparse, const Array& term);

}  // namespace widend
