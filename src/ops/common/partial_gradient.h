// Gradients for an input of which only a part was read. They cost that part, not the input.
#pragma once

#include "autograd/tape.h"
#include "device/lookup.h"

namespace widend {

// For an array of `shape` that was read along `axis`.
Gradient lookup_gradient(const Shape& shape, index_t axis, const Lookup& lookup, const Array& dy);

// For the values that `put_rows` wrote into a matrix. One that was overwritten gets zeros.
Array written_rows_gradient(const Lookup& lookup, const Array& dy);

// The stored rows of a row_sparse array.
Gradient stored_rows_gradient(const Array& rows);

// For an array of `shape`, from the partial gradient of its view of shape `view` at flat `offset`.
Gradient view_gradient(const Shape& shape, index_t offset, const Shape& view, Gradient inner);

}  // namespace widend
