// Finding what has been written to lazy zeros, without reading the rest.
#pragma once

#include "widend/array.h"

namespace widend {

// If `dense` is large and lazy, its rows that have a byte other than 0, ascending, as int64.
// Otherwise no array.
Array nonzero_lazy_rows(const Array& dense);

}  // namespace widend
