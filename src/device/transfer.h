// Moving values between arrays, dtypes, storage types and the host. None of this is recorded.
#pragma once

#include <vector>

#include "device/lookup.h"

namespace widend {

// One element of a dense array, read back to the host.
Scalar element(const Array& array, index_t position);

// A new array with the same storage type.
Array copy_of(const Array& array, DType dtype);
inline Array copy_of(const Array& array) { return copy_of(array, array.dtype()); }

// A new array on a device, with the same dtype and storage type.
Array copy_to(const Array& array, Context context);

// A list of plain data as bytes on a device, for kernels to read.
template <class T>
Array uploaded(const std::vector<T>& list, Context context) {
  const Array bytes =
      Array::borrow(const_cast<T*>(list.data()), {std::ssize(list), sizeof(T)}, DType::uint8);
  return copy_to(bytes, context);
}

// Fills dense `out` from a dense array of its dtype that broadcasts to it.
void broadcast_into(const Array& out, const Array& from);

// The rows of a dense array that a lookup names, with shape (number of ids, ...).
Array rows_of(const Array& dense, const Lookup& lookup);

// The pointer through which to write only these rows of each outer step of (outer, rows, inner).
// Throws if the table is lazy and memory could not hold their pages.
std::byte* writable_rows(const Array& table, const Array& rows);

// The position of each segment's last id.
Array last_positions(const Segments& segments);

// Writes values[i] to the row of a dense matrix that id i names. The last of equal ids wins.
void put_rows(const Array& matrix, const Lookup& lookup, const Array& values);

// It returns a dense array itself. The result is lazy where nothing was stored.
Array to_dense(const Array& array);

// A dense copy that an operator makes of its input `name`. Throws if that is too large to be meant.
Array densified(const Array& array, std::string_view name);

// Gives `out` the values of an array of the same shape and dtype, on any device. A sparse `out`
// receives only its own storage type.
void assign(const Array& out, const Array& from);

// A dense array as a matrix with one row for each step of its first axis.
inline Array as_matrix(const Array& dense) {
  return dense.reshaped({dense.shape()[0], dense.shape().slice(1).size()});
}

// A dense array as a matrix with rows of `width` > 0 elements.
inline Array in_rows_of(const Array& dense, index_t width) {
  return dense.reshaped({dense.size() / width, width});
}

// `as_matrix` with a leading axis of one, as the axis-wise primitives take it.
inline Array as_table(const Array& dense) { return dense.reshaped(dense.shape().around(0)); }

}  // namespace widend
