// The operators that other operators and gradients call. Each is defined in its family's file.
#pragma once

#include "widend/array.h"

namespace widend {

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator-(const Array& a);

Array full(const Shape& shape, const Scalar& value, DType dtype, Context context);

// 0, 1, ... as int64.
Array iota(index_t count, Context context);

Array astype(const Array& array, DType dtype);
Array reshape(const Array& array, const Shape& shape);
Array broadcast_to(const Array& array, const Shape& shape);

// Sums over the axes along which `shape` was broadcast.
Array sum_to(const Array& array, const Shape& shape);

}  // namespace widend
