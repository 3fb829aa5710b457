// Building and cutting csr matrices. Within each row, their columns strictly ascend.
#pragma once

#include "device/lookup.h"
#include "ops/common/strided.h"

namespace widend {

// The row of each stored element, as int64.
Array rows_of_entries(const SparseParts& csr);

// From int64 coordinates within `shape`, in any order. Values at the same position are summed.
Array csr_of_entries(const Shape& shape, const Array& rows, const Array& columns,
                     const Array& values);

// From parts whose rows may have their columns in any order.
Array ordered_csr(const Shape& shape, const SparseParts& parts);

// Leaves out zeros. It returns `array` itself if that is csr.
Array to_csr(const Array& array);

// Leaves out rows of zeros. It returns `array` itself if that is row_sparse.
Array to_row_sparse(const Array& array);

// It returns `array` itself if that has the storage type already.
Array in_storage(const Array& array, SType stype);

// `size` rows and columns, from those at `start`.
Array csr_block(const Array& csr, const Shape& start, const Shape& size);

// The rows that a list of ids names.
Array csr_rows(const Array& csr, const Lookup& lookup);

// A matrix of `extent` rows, of which the ascending `rows` are those of `csr`, and the rest empty.
Array csr_with_rows(const Array& csr, const Array& rows, index_t extent);

// One above another.
Array csr_stack(Arrays matrices);

// The values of two matrices of one shape, at every position that either stores.
struct CsrUnion {
  Array left, right, indices, indptr;
};
CsrUnion csr_union(const SparseParts& left, const SparseParts& right);

// The elements of a dense array, broadcast to a matrix, at the positions that `csr` stores.
Array dense_at_entries(const SparseParts& csr, const Array& dense);

}  // namespace widend
