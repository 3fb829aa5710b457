// Element types, conversion between them, and the switch from a run-time dtype to a C++ type.
#pragma once

#include <limits>
#include <type_traits>

#include "widend/error.h"
#include "widend/half.h"

namespace widend {

// The numbers are those of the .params format, which has no 8-bit floats or complex numbers.
enum class DType {
  float32 = 0,
  float64 = 1,
  float16 = 2,
  uint8 = 3,
  int32 = 4,
  int8 = 5,
  int64 = 6,
  boolean = 7,
  int16 = 8,
  uint16 = 9,
  uint32 = 10,
  uint64 = 11,
  bfloat16 = 12,
  float8_e4m3fn = 32,
  float8_e5m2 = 33,
  complex64 = 64,
  complex128 = 65,
};

// A stored bool. Files and NumPy views may hold any byte there, which a C++ bool may not.
struct bool8 {
  std::uint8_t bits;
};

std::string_view to_text(DType dtype);

[[noreturn, gnu::cold]] void refuse_dtype(DType dtype);

// Calls `body.operator()<T>()` with the C++ type that stores `dtype`, if kernels are compiled for
// it: that is, unless it is complex or a storage dtype.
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
    default: break;
  }
#ifndef __CUDA_ARCH__
  refuse_dtype(dtype);
#endif
  __builtin_unreachable();
}

// The same for every real dtype. Only conversions use it, which keeps the build short.
template <class Body>
[[gnu::always_inline]] constexpr decltype(auto) with_stored_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::int16: return body.template operator()<std::int16_t>();
    case DType::uint16: return body.template operator()<std::uint16_t>();
    case DType::uint32: return body.template operator()<std::uint32_t>();
    case DType::uint64: return body.template operator()<std::uint64_t>();
    case DType::float8_e4m3fn: return body.template operator()<float8_e4m3fn>();
    case DType::float8_e5m2: return body.template operator()<float8_e5m2>();
    default: return with_type(dtype, body);
  }
}

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, float16> || std::is_same_v<T, bfloat16>;
template <class T>
inline constexpr bool kIsNarrowFloat =
    kIsHalf<T> || std::is_same_v<T, float8_e4m3fn> || std::is_same_v<T, float8_e5m2>;
template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T> || kIsNarrowFloat<T>;

// The type in which single elements of T are computed.
template <class T>
using Compute = std::conditional_t<kIsNarrowFloat<T>, float,
                                   std::conditional_t<std::is_same_v<T, bool8>, std::uint8_t, T>>;

// The type in which many elements of T are summed. Integer sums wrap.
template <class T>
using Wide = std::conditional_t<kIsFloat<T>, double, std::uint64_t>;

WIDEND_INLINE constexpr bool is_half(DType t) {
  return t == DType::float16 || t == DType::bfloat16;
}
WIDEND_INLINE constexpr bool is_float8(DType t) {
  return t == DType::float8_e4m3fn || t == DType::float8_e5m2;
}
// Arrays of these are created, cast, indexed and exchanged, but no kernel computes in them.
WIDEND_INLINE constexpr bool is_storage_dtype(DType t) {
  return (t >= DType::int16 && t <= DType::uint64) || is_float8(t);
}
// One of the floats that kernels compute in.
WIDEND_INLINE constexpr bool is_float(DType t) {
  return t == DType::float32 || t == DType::float64 || is_half(t);
}
WIDEND_INLINE constexpr bool is_complex(DType t) { return t >= DType::complex64; }
WIDEND_INLINE constexpr bool is_integer_or_bool(DType t) {
  return t >= DType::uint8 && t <= DType::uint64;
}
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
  if (t == DType::float64 || t == DType::int64 || t == DType::uint64) return 8;
  if (t == DType::float32 || t == DType::int32 || t == DType::uint32) return 4;
  if (is_complex(t)) return t == DType::complex64 ? 8 : 16;
  return is_half(t) || t == DType::int16 || t == DType::uint16 ? 2 : 1;
}

// Converts one element; defined for every value. Floats become integers by truncation, saturating
// at int32's limits (64 bits' for a target beyond those) and with NaN as 0. The rest wraps.
template <class To, class From>
WIDEND_INLINE To cast(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsNarrowFloat<From>) {
    return cast<To>(x.value());
  } else if constexpr (std::is_same_v<From, bool8>) {
    return cast<To>(static_cast<std::uint8_t>(x.bits != 0));
  } else if constexpr (std::is_same_v<To, bool8>) {
    return {x != 0};
  } else if constexpr (kIsNarrowFloat<To> && (std::is_same_v<From, float> || sizeof(From) == 1)) {
    return To::from(static_cast<float>(x));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To::from(narrow_to_odd(static_cast<double>(x)));
  } else if constexpr (std::is_same_v<To, std::uint64_t> && std::is_floating_point_v<From>) {
    if (x >= From(0x1p63)) return x < From(0x1p64) ? static_cast<To>(x) : ~To{0};
    return static_cast<To>(cast<std::int64_t>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr bool kBeyond32 = std::numeric_limits<To>::digits > 31;
    using Int = std::conditional_t<kBeyond32, std::int64_t, std::int32_t>;
    constexpr Int lowest = std::numeric_limits<Int>::min();
    constexpr auto limit = -static_cast<From>(lowest);
    const auto inside = static_cast<Int>(x > -limit && x < limit ? x : 0);
    return static_cast<To>(x >= limit ? ~lowest : x <= -limit ? lowest : inside);
  } else {
    return static_cast<To>(x);
  }
}

// A number from the caller. An integer that int64 or uint64 holds keeps all of its bits.
class Scalar {
 public:
  Scalar() = default;
  Scalar(std::signed_integral auto value) : bits_(value), real_(static_cast<double>(value)) {}
  Scalar(std::unsigned_integral auto value)
      : bits_(value),
        real_(static_cast<double>(value)),
        kind_(bits_ < 0 ? Kind::uint64 : Kind::int64) {}
  Scalar(double value) : real_(value), kind_(Kind::real) {}

  // An integer that needs more than 64 bits.
  static Scalar huge_integer(double nearest) {
    Scalar number(nearest == -0x1p63 ? -0x1.0000000000001p63 : nearest);  // Still below int64.
    number.kind_ = Kind::huge;
    return number;
  }

  bool is_integer() const { return kind_ != Kind::real; }

  // The one of int64, uint64 and float64 that it is kept in.
  DType dtype() const {
    return kind_ == Kind::int64    ? DType::int64
           : kind_ == Kind::uint64 ? DType::uint64
                                   : DType::float64;
  }

  // Whether int64 holds the value exactly.
  bool is_whole() const {
    if (is_integer()) return kind_ == Kind::int64;
    return real_ < 0x1p63 && cast<double>(as<index_t>()) == real_;
  }

  template <class T>
  T as() const {
    if (kind_ == Kind::uint64 && std::is_same_v<T, std::uint64_t>) return cast<T>(bits_);
    return kind_ == Kind::int64 ? cast<T>(bits_) : cast<T>(real_);
  }

 private:
  enum class Kind { int64, uint64, huge, real };

  index_t bits_ = 0;
  double real_ = 0;
  Kind kind_ = Kind::int64;
};

std::string to_text(const Scalar& value);

}  // namespace widend
