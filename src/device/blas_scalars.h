// The factors alpha and beta, which every BLAS takes by address.
#pragma once

#include "widend/dtype.h"

namespace widend {

// 0 or 1, as a float64 for that dtype and otherwise as a float32.
inline const void* blas_number(DType dtype, index_t value) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return dtype == DType::float64 ? static_cast<const void*>(kDoubles + value) : kFloats + value;
}

}  // namespace widend
