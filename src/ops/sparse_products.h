// Products of a csr matrix with a dense or row_sparse one. Their cost follows the stored elements.
#pragma once

#include "widend/array.h"

namespace widend {

// csr times `other`, as a dense matrix.
Array csr_times(const Array& csr, const Array& other);

// The transpose of csr times `other`, as a row_sparse matrix with the columns that csr uses.
Array csr_transposed_times(const Array& csr, const Array& other);

}  // namespace widend
