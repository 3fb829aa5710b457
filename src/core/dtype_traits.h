// What values each dtype holds, and which dtypes hold those of others.
#pragma once

#include <optional>
#include <span>

#include "widend/dtype.h"

namespace widend {

enum class DTypeCategory { boolean, integer, real, complex };

DTypeCategory category_of(DType dtype);

struct IntegerRange {
  index_t lowest;
  std::uint64_t highest;

  bool contains(const IntegerRange& other) const {
    return lowest <= other.lowest && highest >= other.highest;
  }
};

// Of an integer dtype, or of bool.
IntegerRange range_of(DType dtype);

// The value after it has been stored in `dtype`.
double rounded_to(DType dtype, double value);

// The narrowest dtype of the higher category (bool, integer, float, complex) that holds both, as in
// PyTorch. There is none for uint64 with a signed integer.
std::optional<DType> promote_types(DType a, DType b);

// The dtype in which kernels work on a storage dtype's values; any other is its own. That of uint64
// holds only half of them.
DType carrier_dtype(DType dtype);

// The dtype in which to compute a result of `dtype`, so that no operand is rounded on the way.
DType computing_dtype(DType dtype, std::span<const DType> operands);

// Whether `dtype` has that very value or, if it is a float dtype, one within its precision.
bool can_hold(DType dtype, const Scalar& value);

// Throws unless it can. `what` is put before the value.
void require_held(DType dtype, const Scalar& value, std::string_view what = "the number");

}  // namespace widend
