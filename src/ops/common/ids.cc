#include "ops/common/ids.h"

#include "device/device.h"
#include "device/transfer.h"
#include "dispatch/promotion.h"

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

// Float ids past `largest_exact` may have been rounded, so they are refused where that matters.
void check_exact(const Array& ids, index_t low, index_t high, std::string_view name) {
  if (is_integer_or_bool(ids.dtype())) return;
  const index_t exact = largest_exact(ids.dtype());
  if (high <= exact) return;
  if (const auto large = device_of(ids).find_outside(ids, low < 0 ? -exact : INT64_MIN, exact)) {
    fail(ErrorKind::value, describe_id(ids, *large, name), ", but ", ids.dtype(),
         " holds every whole number only up to ", exact, ", so it may have been rounded; create `",
         name, "` with dtype='int64'");
  }
}

}  // namespace

index_t largest_exact(DType dtype) {
  return with_stored_type(dtype, [&]<class T>() -> index_t {
    if constexpr (std::is_integral_v<T>) {
      return to_id(std::numeric_limits<T>::max());
    } else if constexpr (kIsFloat<T>) {
      index_t largest = 1;
      while (cast<index_t>(cast<T>(largest + 1)) == largest + 1) largest *= 2;
      return largest;
    } else {
      return 1;
    }
  });
}

DType position_dtype(std::optional<DType> asked, DType usual, index_t largest) {
  if (largest <= largest_exact(asked.value_or(usual))) return asked.value_or(usual);
  if (!asked) return DType::int64;
  fail(ErrorKind::value, "`dtype` is ", *asked, ", which holds every position only up to ",
       largest_exact(*asked), ", but the positions go up to ", largest, "; pass dtype='int64'");
}

void check_range(const Array& values, index_t low, index_t high, std::string_view name) {
  if (const auto bad = device_of(values).find_outside(values, low, high)) {
    const std::string id = describe_id(values, *bad, name);
    if (low == -INT64_MAX) fail(ErrorKind::index, id, ", but must be at most ", high);
    if (high == INT64_MAX) fail(ErrorKind::index, id, ", but must be at least ", low);
    fail(ErrorKind::index, id, ", but must be from ", low, " to ", high);
  }
  if (high < INT64_MAX) check_exact(values, low, high, name);
}

void check_ids(const Array& ids, index_t extent, OutOfRange mode, const IdNames& names) {
  Device& device = device_of(ids);
  if (ids.dtype() == DType::uint64 && mode == OutOfRange::wrap) widened(ids);
  const bool strict = mode == OutOfRange::raise || mode == OutOfRange::from_end;
  if (strict || extent == 0) {
    const index_t lowest = mode == OutOfRange::from_end ? -extent : 0;
    if (const auto bad = device.find_outside(ids, lowest, extent - 1)) {
      fail(ErrorKind::index, describe_id(ids, *bad, names.ids), ", but ", names.table, " has ",
           extent, " rows.", strict ? names.advice : "");
    }
  }
  check_exact(ids, rule_for(extent, mode).wrap ? -extent : 0, extent - 1, names.ids);
}

}  // namespace widend
