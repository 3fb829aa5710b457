// The dtype of a result whose operands have different ones, or are numbers. An operator names its
// rule once, and every spelling of it follows from that.
#pragma once

#include <optional>

#include "core/dtype_traits.h"
#include "widend/registry.h"

namespace widend {

// Within a category, an operand with axes decides over one without, and any array over a number.
// Throws if there is no such dtype, or if it cannot hold an integer operand that had no say in it.
DType result_dtype(Promotion rule, Arrays operands);
inline DType result_dtype(Promotion rule, const Array& a) { return result_dtype(rule, {&a, 1}); }
inline DType result_dtype(Promotion rule, const Array& a, const Array& b) {
  if (a.dtype() == b.dtype() && rule == Promotion::common) return a.dtype();
  const Array both[] = {a, b};
  return result_dtype(rule, both);
}

// The dtype in which two operands compare exactly, if there is one.
std::optional<DType> comparing_dtype(const Array& a, const Array& b);

// A storage dtype's array in its carrier dtype, or any other array itself. It is not recorded.
Array widened(const Array& array);

}  // namespace widend
