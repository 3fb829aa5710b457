// Elements as signed integers that are in the order in which the elements sort.
#pragma once

#include "widend/dtype.h"

namespace widend {

template <class T>
struct SortKeys {
  using Key = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;

  // Equal values have equal ranks. NaN is the largest, whatever its sign.
  WIDEND_INLINE static Key rank(T x) {
    if constexpr (kIsFloat<T>) {
      const Key bits = bits_as<Bits>(x), size = bits & kMagnitude;
      return size > kInfinity ? kInfinity + 1 : bits < 0 ? -size : size;
    } else {
      return cast<Key>(x);
    }
  }

  // A key from which `decode` gets every bit back, so it tells -0 from 0.
  WIDEND_INLINE static Key encode(T x) {
    if constexpr (kIsFloat<T>) {
      // The subtraction wraps the negative NaNs around from the bottom to the top.
      return static_cast<Bits>(static_cast<Unsigned>(mirrored(bits_as<Bits>(x))) - kFraction);
    } else {
      return cast<Key>(x);
    }
  }
  WIDEND_INLINE static T decode(Key key) {
    if constexpr (kIsFloat<T>) {
      return bits_as<T>(mirrored(static_cast<Bits>(static_cast<Unsigned>(key) + kFraction)));
    } else {
      return cast<T>(key);
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 2, std::int16_t, Key>;
  using Unsigned = std::make_unsigned_t<Key>;

  static constexpr int kFractionBits = sizeof(T) == 8                ? 52
                                       : std::is_same_v<T, float>    ? 23
                                       : std::is_same_v<T, bfloat16> ? 7
                                                                     : 10;
  static constexpr Key kMagnitude = std::numeric_limits<Bits>::max();
  static constexpr Key kFraction = (Key{1} << kFractionBits) - 1;
  static constexpr Key kInfinity = kMagnitude - kFraction;

  WIDEND_INLINE static Bits mirrored(Bits bits) {
    return static_cast<Bits>(bits ^ (bits < 0 ? kMagnitude : 0));
  }
};

}  // namespace widend
