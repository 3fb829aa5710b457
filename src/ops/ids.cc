#include "ops/ids.h"

#include "core/device.h"
#include "core/transfer.h"
#include "widend/runtime.h"

namespace widend {
namespace {

// Such as "data[3, 1] is 17".
std::string describe_id(const Array& ids, index_t position, std::string_view name) {
  std::string index;
  for (index_t axis = ids.shape().rank() - 1, rest = position; axis >= 0; --axis) {
    index = cat(axis ? ", " : "[", rest % ids.shape()[axis], index.empty() ? "]" : index);
    rest /= ids.shape()[axis];
  }
  return cat(name, index, " is ", element(ids, position));
}

// Every whole number up to 2 to this power is exact in a float dtype.
int exact_bits(DType dtype) {
  return dtype == DType::float64   ? 53
         : dtype == DType::float32 ? 24
         : dtype == DType::float16 ? 11
                                   : 8;
}

// Every whole number from 0 up to this is exact.
index_t largest_exact(DType dtype) {
  return with_type(dtype, [&]<class T>() -> index_t {
    if constexpr (std::is_integral_v<T>) {
      return std::numeric_limits<T>::max();
    } else {
      return kIsFloat<T> ? index_t{1} << exact_bits(dtype) : 1;
    }
  });
}

}  // namespace

DType position_dtype(std::optional<DType> asked, DType usual, index_t largest) {
  if (largest <= largest_exact(asked.value_or(usual))) return asked.value_or(usual);
  if (!asked) return DType::int64;
  fail(ErrorKind::value, "`dtype` is ", *asked, ", which holds every position only up to ",
       largest_exact(*asked), ", but they go up to ", largest, "; pass dtype='int64'");
}

void check_range(const Array& values, index_t low, index_t high, std::string_view name) {
  if (const auto bad = device_of(values).find_outside(values, low, high)) {
    fail(ErrorKind::index, describe_id(values, *bad, name), ", but must be from ", low, " to ",
         high);
  }
}

void check_ids(const Array& ids, index_t extent, OutOfRange mode, const IdNames& names) {
  if (is_complex(ids.dtype()))
    fail(ErrorKind::type, "`", names.ids, "` is ", ids.dtype(), ", but ids are real numbers");
  Device& device = device_of(ids);
  const bool strict = mode == OutOfRange::raise || mode == OutOfRange::from_end;
  if (strict || extent == 0) {
    const index_t lowest = mode == OutOfRange::from_end ? -extent : 0;
    if (const auto bad = device.find_outside(ids, lowest, extent - 1)) {
      fail(ErrorKind::index, describe_id(ids, *bad, names.ids), ", but ", names.table, " has ",
           extent, " rows.", strict ? names.advice : "");
    }
  }
  const index_t exact = index_t{1} << exact_bits(ids.dtype());
  if (!is_float(ids.dtype()) || extent - 1 <= exact || !hooks().warn_precision) return;
  const index_t lowest = rule_for(extent, mode).wrap ? -exact : INT64_MIN;
  if (const auto large = device.find_outside(ids, lowest, exact)) {
    const std::string message =
        cat(names.op, ": ", describe_id(ids, *large, names.ids), ", but ", ids.dtype(),
            " holds every whole number only up to 2^", exact_bits(ids.dtype()),
            ", so it cannot name all ", extent, " rows of ", names.table,
            ". Create the ids with dtype='int64'.");
    if (!hooks().warn_precision(message.c_str())) fail(ErrorKind::host, message);
  }
}

}  // namespace widend
