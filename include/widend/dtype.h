// Element types, conversion between them, and the switch from a run-time dtype to a C++ type.
#pragma once

#include <limits>
#include <type_traits>

#include "widend/error.h"
#include "widend/half.h"

namespace widend {

// The numbers are those of the .params format, which has no complex ones.
enum class DType {
  float32 = 0,
  float64 = 1,
  float16 = 2,
  uint8 = 3,
  int32 = 4,
  int8 = 5,
  int64 = 6,
  boolean = 7,
  bfloat16 = 12,
  complex64 = 64,
  complex128 = 65,
};

// A stored bool. Files and NumPy views may hold any byte there, which a C++ bool may not.
struct bool8 {
  std::uint8_t bits;
};

std::string_view to_text(DType dtype);

[[noreturn, gnu::cold]] void refuse_complex(DType dtype);

// Calls `body.operator()<T>()` with the C++ type that stores a real `dtype`.
template <class Body>
[[gnu::always_inline]] constexpr decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float32: return body.template operator()<float>();
    case DType::float64: return body.template operator()<double>();
    case DType::float16: return body.template operator()<float16>();
    case DType::bfloat16: return body.template operator()<bfloat16>();
    case DType::uint8: return body.template operator()<std::uint8_t>();
    case DType::int8: return body.template operator()<std::int8_t>();
    case DType::int32: return body.template operator()<std::int32_t>();
    case DType::int64: return body.template operator()<std::int64_t>();
    case DType::boolean: return body.template operator()<bool8>();
    case DType::complex64:
    case DType::complex128: break;
  }
#ifndef __CUDA_ARCH__
  refuse_complex(dtype);
#endif
  __builtin_unreachable();
}

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, float16> || std::is_same_v<T, bfloat16>;
template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T> || kIsHalf<T>;

// The type in which single elements of T are computed.
template <class T>
using Compute = std::conditional_t<kIsHalf<T>, float,
                                   std::conditional_t<std::is_same_v<T, bool8>, std::uint8_t, T>>;

// The type in which many elements of T are summed. Integer sums wrap.
template <class T>
using Wide = std::conditional_t<kIsFloat<T>, double, std::uint64_t>;

WIDEND_INLINE constexpr bool is_half(DType t) {
  return t == DType::float16 || t == DType::bfloat16;
}
WIDEND_INLINE constexpr bool is_float(DType t) {
  return t == DType::float32 || t == DType::float64 || is_half(t);
}
WIDEND_INLINE constexpr bool is_complex(DType t) { return t >= DType::complex64; }
// That of a complex dtype's real and imaginary parts; any other is its own.
WIDEND_INLINE constexpr DType part_dtype(DType t) {
  return t == DType::complex64 ? DType::float32 : is_complex(t) ? DType::float64 : t;
}
WIDEND_INLINE constexpr DType wide_dtype(DType t) {
  return is_complex(t) ? DType::complex128 : is_float(t) ? DType::float64 : DType::int64;
}
// The dtype in which a float dtype is computed.
WIDEND_INLINE constexpr DType working_dtype(DType t) { return is_half(t) ? DType::float32 : t; }
WIDEND_INLINE constexpr index_t size_of(DType t) {
  if (t == DType::float64 || t == DType::int64) return 8;
  if (t == DType::float32 || t == DType::int32) return 4;
  if (is_complex(t)) return t == DType::complex64 ? 8 : 16;
  return is_half(t) ? 2 : 1;
}

// Converts one element; defined for every value. Floats become integers by truncation, saturating
// at int32's limits (int64's for that target) and with NaN as 0. Narrower integers then wrap.
template <class To, class From>
WIDEND_INLINE To cast(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsHalf<From>) {
    return cast<To>(x.value());
  } else if constexpr (std::is_same_v<From, bool8>) {
    return cast<To>(static_cast<std::uint8_t>(x.bits != 0));
  } else if constexpr (std::is_same_v<To, bool8>) {
    return {x != 0};
  } else if constexpr (kIsHalf<To> && (std::is_same_v<From, float> || sizeof(From) == 1)) {
    return To::from(static_cast<float>(x));
  } else if constexpr (kIsHalf<To>) {
    return To::from(narrow_to_odd(static_cast<double>(x)));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Int = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr Int lowest = std::numeric_limits<Int>::min();
    constexpr auto limit = -static_cast<From>(lowest);
    const auto inside = static_cast<Int>(x > -limit && x < limit ? x : 0);
    return static_cast<To>(x >= limit ? ~lowest : x <= -limit ? lowest : inside);
  } else {
    return static_cast<To>(x);
  }
}

// A number from the caller. An integer keeps all 64 bits.
class Scalar {
 public:
  Scalar() = default;
  Scalar(std::integral auto value) : integer_(value) {}
  Scalar(double value) : real_(value), is_integer_(false) {}

  bool is_integer() const { return is_integer_; }

  // Whether int64 holds the value once its fraction is dropped.
  bool fits_int64() const { return is_integer_ || (real_ >= -0x1p63 && real_ < 0x1p63); }

  // Whether int64 holds the value exactly.
  bool is_whole() const {
    return is_integer_ || (fits_int64() && cast<double>(as<index_t>()) == real_);
  }

  template <class T>
  T as() const {
    return is_integer_ ? cast<T>(integer_) : cast<T>(real_);
  }

 private:
  index_t integer_ = 0;
  double real_ = 0;
  bool is_integer_ = true;
};

std::string to_text(const Scalar& value);

}  // namespace widend
