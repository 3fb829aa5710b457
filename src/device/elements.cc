#include "device/elements.h"

namespace widend::elements::compiled {
namespace {

// `cast` has no branches, for the sake of vectors. One float16 at a time, it is faster to move
// the bits of zeros and normal numbers, and leave it only the rest.
constexpr std::uint64_t kSign = 1ull << 63, kBiasChange = (1023ull - 15) << 52;
constexpr int kDropped = 52 - 10;

double widened(float16 x) {
  const std::uint64_t bits = x.bits, size = bits & 0x7fff;
  if ((size - 0x400 >= 0x7800) & (size != 0)) [[unlikely]]
    return cast<double>(x);
  return bits_as<double>((bits << 48 & kSign) | ((size << kDropped) + kBiasChange) * (size != 0));
}

float16 narrowed(double x) {
  const std::uint64_t bits = bits_as<std::uint64_t>(x), size = bits & ~kSign;
  const std::uint64_t moved = size - kBiasChange;
  if ((moved - (1ull << 52) >= 30ull << 52) & (size != 0)) [[unlikely]]
    return cast<float16>(x);
  const std::uint64_t below_half = (1ull << (kDropped - 1)) - 1, odd = size >> kDropped & 1;
  const std::uint64_t rounded = (moved + below_half + odd) >> kDropped;
  return {static_cast<std::uint16_t>((bits >> 48 & 0x8000) | rounded * (size != 0))};
}

}  // namespace

template <class To>
To load(DType dtype, const void* data, index_t i) {
  if constexpr (std::is_same_v<To, double>) {
    if (dtype == DType::float16) return widened(static_cast<const float16*>(data)[i]);
  }
  return elements::load<To>(dtype, data, i);
}

index_t load_id(DType dtype, const void* data, index_t i) {
  return elements::load_id(dtype, data, i);
}

template <class From>
void store(DType dtype, void* data, index_t i, From value) {
  if constexpr (std::is_same_v<From, double>) {
    if (dtype == DType::float16) return void(static_cast<float16*>(data)[i] = narrowed(value));
  }
  elements::store(dtype, data, i, value);
}

template double load(DType, const void*, index_t);
template index_t load(DType, const void*, index_t);
template void store(DType, void*, index_t, double);
template void store(DType, void*, index_t, index_t);

}  // namespace widend::elements::compiled
