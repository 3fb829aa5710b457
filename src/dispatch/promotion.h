// The dtype of a result whose operands have different ones, or are numbers. An operator names its
// rule once, and every spelling of it follows from that.
#pragma once

#include <optional>

#include "core/dtype_traits.h"
#include "widend/registry.h"

namespace widend {

// Within a category, an operand with axes decides over one without, and any array over a number.
// Throws if there is no such dtype.
DType result_dtype(Promotion rule, Specs operands);
inline DType result_dtype(Promotion rule, const Spec& a) {
  return result_dtype(rule, Specs(&a, 1));
}
DType mixed_result_dtype(Promotion rule, const Spec& a, const Spec& b);
inline DType result_dtype(Promotion rule, const Spec& a, const Spec& b) {
  if (a.dtype != b.dtype) return mixed_result_dtype(rule, a, b);
  return rule == Promotion::common ? a.dtype : result_dtype(rule, a);
}

// Throws if the result's dtype cannot hold the value of an integer operand of rank 0, which did not
// take part in choosing it.
void check_operands_fit(Promotion rule, const Array& a, const Array& b);

// The dtype in which two operands compare exactly, if there is one.
std::optional<DType> comparing_dtype(const Spec& a, const Spec& b);

// A storage dtype's array in its carrier dtype, or any other array itself. It is not recorded.
Array widened(const Array& array);

}  // namespace widend
