#include "dispatch/promotion.h"

#include <cmath>

#include "device/device.h"
#include "device/transfer.h"

namespace widend {
namespace {

// The float in which integers are computed when no float array sets the precision.
DType float_for(DType integers) { return size_of(integers) > 2 ? DType::float64 : DType::float32; }

bool is_exact_in(DType dtype, const Scalar& value) {
  const double rounded = rounded_to(dtype, value.as<double>());
  if (value.dtype() == DType::float64)
    return rounded == value.as<double>() || std::isnan(value.as<double>());
  return std::fabs(rounded) < 0x1p64 &&
         static_cast<__int128>(rounded) == (value.dtype() == DType::int64
                                                ? __int128{value.as<index_t>()}
                                                : __int128{value.as<std::uint64_t>()});
}

// Whether rounding neither overflows, nor comes so near to 0 that it loses its leading bits.
bool keeps_precision(DType dtype, double value) {
  const double error = dtype == DType::float32 ? 0x1p-24 : size_of(dtype) == 2 ? 0x1p-4 : 0x1p-3;
  return std::fabs(rounded_to(dtype, value) - value) <= std::fabs(value) * error;
}

// The dtype in which a number meets an array of `dtype`. The array's own is the fastest.
DType number_dtype(Promotion rule, const Scalar& value, DType dtype) {
  if (is_complex(dtype)) return dtype;
  const bool compares = rule == Promotion::comparison;
  if (is_integer_or_bool(dtype)) {
    const bool stays = compares || (value.is_integer() && dtype != DType::boolean);
    if (stays && can_hold(dtype, value)) return dtype;
    if (compares || rule == Promotion::real || !value.is_integer()) return value.dtype();
    require_held(dtype == DType::boolean ? DType::int64 : dtype, value);
    return DType::int64;
  }
  if (!is_float8(dtype) && is_exact_in(dtype, value)) return dtype;
  if (value.is_integer())
    return is_exact_in(DType::float32, value) ? DType::float32 : value.dtype();
  // What was stored from a number is equal to that number.
  if (compares && keeps_precision(dtype, value.as<double>())) return dtype;
  const bool narrow =
      dtype != DType::float64 && keeps_precision(DType::float32, value.as<double>());
  return narrow ? DType::float32 : DType::float64;
}

DType promoted(std::optional<DType> a, DType b) {
  const std::optional<DType> both = a ? promote_types(*a, b) : b;
  if (both) return *both;
  fail(ErrorKind::type, "no dtype holds both ", *a, " and ", b, "; convert one with astype");
}

DType common_dtype(Promotion rule, Specs operands) {
  std::optional<DType> with_axes, without, numbers;
  for (const Spec& operand : operands) {
    auto& group = operand.number ? numbers : operand.shape.rank() ? with_axes : without;
    // A comparison's 0 and 1 fit anything.
    const bool clash =
        rule == Promotion::comparison && group && !promote_types(*group, operand.dtype);
    group = clash ? DType::int64 : promoted(group, operand.dtype);
  }
  DType dtype = with_axes ? *with_axes : without ? *without : *numbers;
  if (without && category_of(*without) > category_of(dtype)) {
    dtype = promoted(dtype, is_complex(*without) && is_float(dtype) ? DType::complex64 : *without);
  }
  if (numbers && rule != Promotion::comparison && category_of(*numbers) > category_of(dtype)) {
    dtype = category_of(*numbers) == DTypeCategory::real ? float_for(dtype) : *numbers;
  }
  return dtype;
}

}  // namespace

DType result_dtype(Promotion rule, Specs operands) {
  bool alike = true;
  for (const Spec& operand : operands) alike &= operand.dtype == operands[0].dtype;
  const DType dtype = alike ? operands[0].dtype : common_dtype(rule, operands);
  if (!is_integer_or_bool(dtype)) {
    // Eight bits are too few for anything but a value that was there before.
    return is_float8(dtype) && (rule == Promotion::real || rule == Promotion::sum) ? DType::float32
                                                                                   : dtype;
  }
  if (rule == Promotion::real) return float_for(dtype);
  return rule == Promotion::sum ? DType::int64 : dtype;
}

DType mixed_result_dtype(Promotion rule, const Spec& a, const Spec& b) {
  const Spec both[] = {a, b};
  return result_dtype(rule, Specs(both, 2));
}

void check_operands_fit(Promotion rule, const Array& a, const Array& b) {
  if (rule != Promotion::common || !is_integer_or_bool(a.dtype()) || !is_integer_or_bool(b.dtype()))
    return;
  const DType dtype = result_dtype(rule, a.spec(), b.spec());
  for (const Array* operand : {&a, &b}) {
    if (range_of(dtype).contains(range_of(operand->dtype()))) continue;
    require_held(dtype, element(*operand, 0), "the operand of shape () and value");
  }
}

std::optional<DType> comparing_dtype(const Spec& a, const Spec& b) {
  if (a.dtype == b.dtype && !is_storage_dtype(a.dtype)) return a.dtype;
  if (is_integer_or_bool(a.dtype) && !is_integer_or_bool(b.dtype)) return comparing_dtype(b, a);
  if (is_integer_or_bool(a.dtype) == is_integer_or_bool(b.dtype)) {
    const std::optional<DType> both = promote_types(a.dtype, b.dtype);
    return both && *both != DType::uint64 ? std::optional(carrier_dtype(*both)) : std::nullopt;
  }
  if (size_of(b.dtype) < 8) return promote_types(a.dtype, float_for(b.dtype));
  // float64 rounds only integers beyond 2^53, which stay on their side of any smaller number.
  for (const Spec* side : {&a, &b}) {
    if (side->number && std::fabs(side->number->as<double>()) < 0x1p53) return DType::float64;
  }
  return std::nullopt;
}

Array widened(const Array& array) {
  if (!is_storage_dtype(array.dtype())) return array;
  if (array.dtype() != DType::uint64) return copy_of(array, carrier_dtype(array.dtype()));
  const Array signed_bits = array.reinterpreted(array.shape(), DType::int64);
  if (const auto position = device_of(array).find_outside(signed_bits, 0, INT64_MAX)) {
    fail(ErrorKind::value, "uint64 is computed as int64, which cannot hold ",
         element(array, *position));
  }
  return signed_bits;
}

Spec number_spec(Promotion rule, const Scalar& value, const Spec& other) {
  return {{}, number_dtype(rule, value, other.dtype), SType::dense, value};
}

Array number_operand(Promotion rule, const Scalar& value, const Array& other) {
  Array number = scalar_array(value, number_dtype(rule, value, other.dtype()), other.context());
  number.mark_as_number(value);
  return number;
}

}  // namespace widend
