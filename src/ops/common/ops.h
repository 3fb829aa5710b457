// The operators that other operators and gradients call. Each is defined in its family's file, and
// records itself if the thread is recording. Those without parameters are also reached by `call`.
#pragma once

#include "widend/registry.h"

namespace widend {

// Calls another file's operator, with its default parameters.
Array call(const char* name, std::initializer_list<Array> inputs, const Array& out = {});

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator-(const Array& a);

// A number in the array's own dtype, which must hold it.
inline Array number_like(const Array& array, const Scalar& value) {
  return scalar_array(value, array.dtype(), array.context());
}

// A number as the array's other operand, as a Python number is.
inline Array scalar_operand(const Array& array, const Scalar& value,
                            Promotion rule = Promotion::common) {
  return number_operand(rule, value, array);
}
inline Array operator+(const Array& a, const Scalar& b) { return a + scalar_operand(a, b); }
inline Array operator-(const Array& a, const Scalar& b) { return a - scalar_operand(a, b); }
inline Array operator*(const Array& a, const Scalar& b) { return a * scalar_operand(a, b); }
inline Array operator/(const Array& a, const Scalar& b) { return a / scalar_operand(a, b); }
inline Array operator+(const Scalar& a, const Array& b) { return scalar_operand(b, a) + b; }
inline Array operator-(const Scalar& a, const Array& b) { return scalar_operand(b, a) - b; }
inline Array operator*(const Scalar& a, const Array& b) { return scalar_operand(b, a) * b; }
inline Array operator/(const Scalar& a, const Array& b) { return scalar_operand(b, a) / b; }

Array full(const Shape& shape, const Scalar& value, DType dtype, Context context);

// 0, 1, ... as int64.
Array iota(index_t count, Context context);

// It returns a real array itself.
Array conjugate(const Array& array);
void modulus_into(const Array& out, const Array& complex);

Array astype(const Array& array, DType dtype);
Array reshape(const Array& array, const Shape& shape);
Array broadcast_to(const Array& array, const Shape& shape);
Array take(const Array& array, const Array& ids, index_t axis);
Array concat(Arrays arrays, index_t axis);

// A view of the elements from flat `offset` on.
Array flat_view(const Array& array, index_t offset, const Shape& shape);
Array dot(const Array& a, const Array& b, bool transpose_a = false, bool transpose_b = false);

Array uniform_like(const Array& array, double low, double high);

// FullyConnected along the last axis, and Dropout in training mode.
Array linear(const Array& data, const Array& weight, const Array& bias);
Array dropout(const Array& array, double p);

// The other axes keep their order. It may return `array` itself.
Array move_axis(const Array& array, index_t from, index_t to);

// Sums over the axes along which `shape` was broadcast.
Array sum_to(const Array& array, const Shape& shape);
Array cumsum(const Array& array, index_t axis);

// Of all the elements, as float64 of shape (1,). It is not recorded.
Array euclidean_norm(const Array& array);

// The least and the greatest element of an array that has some, or NaN.
std::pair<Scalar, Scalar> value_range(const Array& array);

// A new array like `array`, for the caller to fill.
inline Array empty_like(const Array& array, const Shape& shape) {
  return Array::uninitialized(shape, array.dtype(), array.context());
}

// Zeros that the caller is about to write among. Unless they are huge they are not lazy, since
// clearing a cached block costs much less than faulting pages in.
Array eager_zeros(const Shape& shape, DType dtype, Context context);
inline Array zeros_like(const Array& array, const Shape& shape) {
  return eager_zeros(shape, array.dtype(), array.context());
}

}  // namespace widend
