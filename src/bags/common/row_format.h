// How a table stores a row. docs/embedding-bags.md gives the quantised layouts.
#pragma once

#include "device/weighted_sum.h"
#include "widend/bags.h"

namespace widend {

// A row of codes with a scale and a bias after them. It may lie at any address.
template <int kBits>
struct Codes {
  using Number = std::conditional_t<kBits == 8, float, float16>;

  WIDEND_INLINE static index_t code_bytes(index_t width) {
    return kBits == 8 ? width : width - width / 2;
  }
  WIDEND_INLINE static index_t row_bytes(index_t width) {
    return code_bytes(width) + 2 * index_t{sizeof(Number)};
  }

  // Number 0 is the scale, and 1 the bias.
  WIDEND_INLINE static Number number(const std::byte* row, index_t width, int which) {
    Number value;
    __builtin_memcpy(&value, row + code_bytes(width) + which * sizeof value, sizeof value);
    return value;
  }

  WIDEND_INLINE static float decode(const std::byte* row, index_t width, index_t column) {
    const int byte = static_cast<int>(row[kBits == 8 ? column : column / 2]);
    const int code = kBits == 8 ? byte : byte >> (column & 1) * 4 & 15;
    return static_cast<float>(code) * cast<float>(number(row, width, 0)) +
           cast<float>(number(row, width, 1));
  }

  // Returns false if a value, the scale or the bias is not finite.
  template <class T>
  WIDEND_INLINE static bool encode(std::byte* row, const T* values, index_t width) {
    float low = cast<float>(values[0]), high = low;
    bool ordered = true;
    for (index_t c = 0; c < width; ++c) {
      const float x = cast<float>(values[c]);
      low = x < low ? x : low;
      high = x > high ? x : high;
      ordered &= x == x;
    }
    constexpr float kTop = (1 << kBits) - 1;
    Number numbers[2];
    numbers[1] = cast<Number>(low);
    const float bias = cast<float>(numbers[1]), range = high - bias;
    numbers[0] = cast<Number>(range / kTop);
    if (kBits == 4 && cast<float>(numbers[0]) == 0) numbers[0] = cast<Number>(1.f);
    const float scale = cast<float>(numbers[0]);
    if (!ordered || scale - scale != 0 || bias - bias != 0) return false;

    const float factor = kBits == 8 ? kTop / (range + 1e-8f) : 1 / scale;
    const auto code = [&](index_t c) {
      const float x = (cast<float>(values[c]) - bias) * factor;
      // Adding 2^23 rounds half to even.
      return static_cast<int>((x < 0 ? 0 : x > kTop ? kTop : x) + 0x1p23f - 0x1p23f);
    };
    for (index_t i = 0; i < code_bytes(width); ++i) {
      row[i] = static_cast<std::byte>(
          kBits == 8 ? code(i) : code(2 * i) | (2 * i + 1 < width ? code(2 * i + 1) << 4 : 0));
    }
    __builtin_memcpy(row + code_bytes(width), numbers, sizeof numbers);
    return true;
  }
};

template <class Stored>
inline constexpr bool kIsCodes = false;
template <int kBits>
inline constexpr bool kIsCodes<Codes<kBits>> = true;

// What a lookup in rows of `Stored` gives.
template <class Stored>
using LookupResult = std::conditional_t<kIsCodes<Stored>, float, Stored>;

struct RowFormat {
  DType dtype;
  Quantization quantization;

  WIDEND_INLINE bool is_plain() const { return quantization == Quantization::none; }
  WIDEND_INLINE DType result() const { return is_plain() ? dtype : DType::float32; }

  // The dtype of arithmetic, of per-sample weights and of optimizer state.
  WIDEND_INLINE DType real() const { return is_half(result()) ? DType::float32 : result(); }

  WIDEND_INLINE index_t row_bytes(index_t width) const {
    if (is_plain()) return width * size_of(dtype);
    return quantization == Quantization::int8 ? Codes<8>::row_bytes(width)
                                              : Codes<4>::row_bytes(width);
  }

  // Calls body<Stored>() with a float type or a kind of Codes.
  template <class Body>
  [[gnu::always_inline]] constexpr decltype(auto) with_stored(Body&& body) const {
    if (quantization == Quantization::int8) return body.template operator()<Codes<8>>();
    if (quantization == Quantization::int4) return body.template operator()<Codes<4>>();
    return with_float(dtype, body);
  }

  // Stores a row of `dtype` in this quantised format. Returns false if it cannot hold the row.
  template <class T>
  WIDEND_INLINE bool quantize(std::byte* row, const T* values, index_t width) const {
    return quantization == Quantization::int8 ? Codes<8>::encode(row, values, width)
                                              : Codes<4>::encode(row, values, width);
  }
};

}  // namespace widend
