// Summing rows by id: the gradient of every lookup. Each result is summed in the wide dtype, in a
// fixed order, and rounded once.
#pragma once

#include <vector>

#include "device/lookup.h"

namespace widend {

// table[o, row of id i, :] += values[o, i, :]. Scratch memory is bounded, whatever the number of
// ids.
void add_rows(const Array& table, const Lookup& lookup, const Array& values);

// A row_sparse array of `shape` in which each row named by an id holds the sum of its `values`.
// Time and memory follow the ids, never the shape.
Array sum_rows(const Shape& shape, const Lookup& lookup, const Array& values);

// The distinct rows in these int64 lists, ascending.
Array merge_rows(const std::vector<Array>& lists, index_t extent);

// The sum of row_sparse arrays of one shape and dtype. It stores every row that any of them does.
Array add_row_sparse(Arrays terms);

}  // namespace widend
