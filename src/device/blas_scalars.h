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

// Any other number, in the precision in which a dtype is computed.
class BlasNumber {
 public:
  explicit BlasNumber(double value) : wide_(value), narrow_(static_cast<float>(value)) {}

  const void* as(DType dtype) const {
    return dtype == DType::float64 ? static_cast<const void*>(&wide_) : &narrow_;
  }

 private:
  double wide_;
  float narrow_;
};

}  // namespace widend
