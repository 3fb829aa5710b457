#include "core/dtype_traits.h"

#include <cmath>

namespace widend {

DTypeCategory category_of(DType dtype) {
  if (dtype == DType::boolean) return DTypeCategory::boolean;
  if (is_integer_or_bool(dtype)) return DTypeCategory::integer;
  return is_complex(dtype) ? DTypeCategory::complex : DTypeCategory::real;
}

IntegerRange range_of(DType dtype) {
  return with_stored_type(dtype, [&]<class T>() -> IntegerRange {
    if constexpr (std::is_integral_v<T>) {
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    } else {
      return {0, 1};
    }
  });
}

double rounded_to(DType dtype, double value) {
  return with_stored_type(dtype, [&]<class T>() { return cast<double>(cast<T>(value)); });
}

void refuse_dtype(DType dtype) {
  fail(ErrorKind::type, "this operator does not support ", dtype, " arrays",
       is_complex(dtype) ? "" : "; convert them with astype");
}

std::optional<DType> promote_types(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) < category_of(b)) std::swap(a, b);
  if (is_complex(a)) return b == DType::float64 || is_complex(b) ? DType::complex128 : a;
  if (category_of(a) != category_of(b)) return a;
  if (category_of(a) == DTypeCategory::real) {
    if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
    return is_float8(a) ? DType::float16 : DType::float32;
  }
  for (DType wider : {a, b, DType::int16, DType::int32, DType::int64}) {
    if (range_of(wider).contains(range_of(a)) && range_of(wider).contains(range_of(b)))
      return wider;
  }
  return std::nullopt;
}

DType carrier_dtype(DType dtype) {
  if (!is_storage_dtype(dtype)) return dtype;
  return is_float8(dtype) ? DType::float32 : size_of(dtype) == 2 ? DType::int32 : DType::int64;
}

DType computing_dtype(DType dtype, std::span<const DType> operands) {
  if (dtype == DType::uint64) refuse_dtype(dtype);
  DType computing = carrier_dtype(dtype);
  if (!is_float(computing)) return computing;
  for (DType own : operands) {
    if (own == dtype) continue;
    const bool wide = own == DType::float64 || (is_integer_or_bool(own) && size_of(own) > 2);
    computing = wide ? DType::float64 : working_dtype(computing);
  }
  return computing;
}

bool can_hold(DType dtype, const Scalar& value) {
  const double real = value.as<double>();
  if (!is_integer_or_bool(dtype)) {
    const double rounded = rounded_to(part_dtype(dtype), real);
    return std::isfinite(rounded) || rounded == real || std::isnan(real);
  }
  const IntegerRange range = range_of(dtype);
  if (value.is_whole()) {
    const auto whole = value.as<index_t>();
    return whole < 0 ? whole >= range.lowest : static_cast<std::uint64_t>(whole) <= range.highest;
  }
  return dtype == DType::uint64 && (value.dtype() == dtype || (real >= 0x1p63 && real < 0x1p64));
}

void require_held(DType dtype, const Scalar& value, std::string_view what) {
  if (can_hold(dtype, value)) return;
  fail(ErrorKind::value, dtype, " cannot hold ", what, " ", value,
       "; use a dtype that can, converting the array with astype if need be");
}

}  // namespace widend
