// Products with a sparse factor, which is never made dense. Their cost follows what is stored.
#pragma once

#include "widend/array.h"

namespace widend {

// A matrix of any storage type, or its transpose.
struct MatrixFactor {
  Array matrix;
  bool transposed;

  index_t rows() const { return matrix.shape()[transposed]; }
  index_t columns() const { return matrix.shape()[!transposed]; }
  MatrixFactor turned() const { return {matrix, !transposed}; }
};

// A matrix that is zero outside some of its rows and columns.
struct Product {
  Shape shape;
  Array core;          // Those rows and columns. It is dense, or else csr with every column.
  Array rows = {};     // Ascending. No array stands for all of them.
  Array columns = {};  // Likewise.

  Array stored_as(SType stype) const;
};

Product matrix_product(const MatrixFactor& a, const MatrixFactor& b);

// `dot`, with a dense result whatever the factors are.
Array dense_dot(const Array& a, const Array& b, bool transpose_a, bool transpose_b);

}  // namespace widend
