// A loop for each pair of dtypes would take longer to compile than all other kernels together. So
// rare pairs go through a third dtype, chosen so that the result is that of `cast`.
#include <optional>

#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

template <class T, class... Others>
constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);

template <class T>
constexpr bool kIsShort = kIsAnyOf<T, std::int16_t, std::uint16_t>;

template <class To, class From>
consteval std::optional<DType> intermediate_dtype() {
  if (kIsAnyOf<float, To, From>) return std::nullopt;
  if (kIsNarrowFloat<From>) {
    // F16C and `cast` would give a NaN different payloads.
    const bool direct = kIsHalf<From> && (kIsHalf<To> || std::is_same_v<To, double>);
    return direct ? std::optional<DType>() : DType::float32;
  }
  if (kIsNarrowFloat<To>) {
    if (sizeof(From) == 1) return DType::float32;
    return std::is_same_v<From, double> ? std::optional<DType>() : DType::float64;
  }
  if (std::is_same_v<From, double> && kIsShort<To>) return DType::int32;
  return std::nullopt;
}

// Where the sign of an integer does not show in the result, both kinds share a loop.
template <class T, bool kIgnoresSign>
using SignedIf = typename std::conditional_t<std::is_integral_v<T> && kIgnoresSign,
                                             std::make_signed<T>, std::type_identity<T>>::type;

template <class To, class From>
[[gnu::noinline]] void convert_directly(void* to, const void* from, index_t count) {
  if constexpr (std::is_same_v<To, From>) {
    std::memcpy(to, from, count * sizeof(To));
  } else {
    convert_run(static_cast<To*>(to), static_cast<const From*>(from), count);
  }
}

[[gnu::noinline]] void convert_through(DType middle, DType to_dtype, void* to, DType from_dtype,
                                       const void* from, index_t count) {
  constexpr index_t kBlock = 1024;
  alignas(kLine) std::byte buffer[8 * kBlock];
  for (index_t first = 0; first < count; first += kBlock) {
    const index_t length = min(kBlock, count - first);
    convert(middle, buffer, from_dtype,
            static_cast<const std::byte*>(from) + first * size_of(from_dtype), length);
    convert(to_dtype, static_cast<std::byte*>(to) + first * size_of(to_dtype), middle, buffer,
            length);
  }
}

}  // namespace

void convert(DType to_dtype, void* to, DType from_dtype, const void* from, index_t count) {
  if (to_dtype == from_dtype) return void(std::memcpy(to, from, count * size_of(to_dtype)));
  with_stored_type(to_dtype, [&]<class To>() {
    with_stored_type(from_dtype, [&]<class From>() {
      constexpr std::optional<DType> kMiddle = intermediate_dtype<To, From>();
      if constexpr (kMiddle && !std::is_same_v<To, From>) {
        convert_through(*kMiddle, to_dtype, to, from_dtype, from, count);
      } else {
        constexpr bool kTruncates =
            !kIsFloat<To> && (sizeof(To) <= sizeof(From) || std::is_same_v<To, bool8>);
        convert_directly<SignedIf<To, !kIsFloat<From> || sizeof(To) < 4>,
                         SignedIf<From, kTruncates>>(to, from, count);
      }
    });
  });
}

}  // namespace widend::cpu::WIDEND_ISA
