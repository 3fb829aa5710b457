// The dtype of a result whose operands have different ones, or are numbers. An operator names its
// rule once, and every spelling of it follows from that.
#pragma once

#include <optional>

#include "widend/registry.h"

namespace widend {

// The narrowest dtype of the higher category (bool, integer, float, complex) that holds both, as in
// PyTorch. There is none for uint64 with a signed integer.
std::optional<DType> promote_types(DType a, DType b);

// Within a category, an operand with axes decides over one without, and any array over a number.
// Throws if there is no such dtype, or if it cannot hold an integer operand that had no say in it.
DType result_dtype(Promotion rule, Arrays operands);
inline DType result_dtype(Promotion rule, const Array& a) { return result_dtype(rule, {&a, 1}); }
inline DType result_dtype(Promotion rule, const Array& a, const Array& b) {
  if (a.dtype() == b.dtype() && rule == Promotion::common) return a.dtype();
  const Array both[] = {a, b};
  return result_dtype(rule, both);
}

// The dtype in which kernels work on a storage dtype's values; any other is its own. That of uint64
// holds only half of them.
DType carrier_dtype(DType dtype);

// The dtype in which to compute a result of `dtype`, so that no operand is rounded on the way.
DType computing_dtype(DType dtype, std::initializer_list<DType> operands);

// The dtype in which two operands compare exactly, if there is one.
std::optional<DType> comparing_dtype(const Array& a, const Array& b);

// Whether `dtype` has that very value or, if it is a float dtype, one within its precision.
bool can_hold(DType dtype, const Scalar& value);

// Throws unless it can. `what` is put before the value.
void require_held(DType dtype, const Scalar& value, std::string_view what = "the number");

// A storage dtype's array in its carrier dtype, or any other array itself. It is not recorded.
Array widened(const Array& array);

}  // namespace widend
