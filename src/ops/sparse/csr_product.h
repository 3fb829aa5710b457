// The product of two csr matrices.
#pragma once

#include "widend/array.h"

namespace widend {

// The rows of a matrix that store anything, ascending, and a csr matrix of just those.
struct PackedCsr {
  Array rows, csr;
};

// That of a csr matrix, or of its transpose.
PackedCsr packed_csr(const Array& csr, bool transposed);

// The rows that int64 ids below `extent` name, as csr.
Array unpacked_rows(const PackedCsr& packed, const Array& ids, index_t extent);

// a b, summed in float64. It is dense if most of it may be filled, and csr otherwise.
Array csr_times_csr(const Array& a, const Array& b);

}  // namespace widend
