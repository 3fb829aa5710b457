// Random bits that depend only on a stream, a row's key and a column: a row's initial values, and
// the noise that rounds its updates. Saved growing tables rely on the first, so it must not change.
// Philox would cost several times as much as the update of a row does.
#pragma once

#include "widend/bags.h"

namespace widend {

// A bijection in which each input bit changes each output bit half the time (Stafford's mix 13).
WIDEND_INLINE std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// The stream that `stream` has for the number `i`.
WIDEND_INLINE std::uint64_t substream(std::uint64_t stream, index_t i) {
  return scramble(stream + (static_cast<std::uint64_t>(i) + 1) * 0x9e3779b97f4a7c15);
}

// The bits of a run of columns. It has 32-bit arithmetic, so that loops over it vectorise.
class RowBits {
 public:
  // A run is no longer than this, and must not cross a multiple of 2^32 columns.
  static constexpr index_t kRun = 1024;

  WIDEND_INLINE RowBits(std::uint64_t stream, const TableOrigin& origin, index_t key,
                        index_t column) {
    const std::uint64_t row = substream(stream, origin.first_row + key * origin.row_step);
    const index_t first_column = origin.first_column + column;
    start_ = static_cast<std::uint32_t>(row) + static_cast<std::uint32_t>(first_column) * kStep;
    mask_ = static_cast<std::uint32_t>((row >> 32) + (first_column >> 32) * kStep);
  }

  WIDEND_INLINE std::uint32_t operator[](int i) const {
    std::uint32_t x = start_ + static_cast<std::uint32_t>(i) * kStep;
    x = (x ^ x >> 16) * 0x7feb352d;
    x = (x ^ x >> 15 ^ mask_) * 0x846ca68b;
    return x ^ x >> 16;
  }

 private:
  static constexpr std::uint32_t kStep = 0x9e3779b9;

  std::uint32_t start_, mask_;
};

// Box and Muller's transform. Its logarithm and sine are series, so that every device and every
// system's library gives the same bits.
WIDEND_INLINE float standard_normal(std::uint32_t radius_bits, std::uint32_t angle_bits) {
  const auto odd =
      bits_as<std::int32_t>(static_cast<float>(static_cast<int>(radius_bits >> 8 | 1)));
  const std::int32_t exponent = (odd - 0x3f3504f3) >> 23;  // It leaves a mantissa near 1.
  const float mantissa = bits_as<float>(odd - (exponent << 23));
  const float s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
  const float log = static_cast<float>(exponent - 24) * 0.693147181f +
                    s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7 + s2 * (2.f / 9)))));
  const float a =
      static_cast<float>(static_cast<std::int32_t>(angle_bits) >> 7 | 1) * (1.57079633f * 0x1p-24f);
  const float a2 = a * a, tail = 1.f / 5040 - a2 * (1.f / 362880 - a2 * (1.f / 39916800));
  return __builtin_sqrtf(-2 * log) * (a * (1 - a2 * (1.f / 6 - a2 * (1.f / 120 - a2 * tail))));
}

// The rows of one table before training.
struct InitialRows {
  std::uint64_t stream;
  float bound;  // 0 for zeros.
  float limit;  // The largest value of the table's dtype within the bound.
  TableOrigin origin;
  float deviation = 0;  // Of normal values, which stay within six times this. 0 for uniform ones.

  // Writes columns [first, first + count) of a row, as one run.
  template <class T>
  WIDEND_INLINE void write(T* columns, index_t key, index_t first, int count) const {
    const RowBits bits(stream, origin, key, first);
    if (deviation != 0) {
      const RowBits angles(scramble(stream), origin, key, first);
      for (int i = 0; i < count; ++i)
        columns[i] = cast<T>(deviation * standard_normal(bits[i], angles[i]));
      return;
    }
    const float scale = bound * 0x1p-24f, high = limit;
    for (int i = 0; i < count; ++i) {
      // An odd integer within +-2^24, so the values are symmetric and none is zero.
      const float x = static_cast<float>(static_cast<std::int32_t>(bits[i]) >> 7 | 1) * scale;
      const float raised = x > -high ? x : -high;
      columns[i] = cast<T>(raised < high ? raised : high);
    }
  }

  template <class T>
  WIDEND_INLINE void write_row(T* row, index_t key, index_t width) const {
    for (index_t first = 0; first < width; first += RowBits::kRun) {
      write(row + first, key, first, static_cast<int>(min(RowBits::kRun, width - first)));
    }
  }
};

// One of the two values of T around `x`, each chosen in proportion to its nearness. What rounding
// to nearest would make infinite or NaN is left as it is, and nothing else becomes so.
template <class T>
WIDEND_INLINE float round_at_random(float x, std::uint32_t noise) {
  constexpr bool kFloat16 = std::is_same_v<T, float16>;
  constexpr int kDropped = kFloat16 ? 13 : 16;
  constexpr float kLargest = kFloat16 ? 65504.f : 0x1.fep127f;
  const float size = __builtin_fabsf(x);
  // Moved up by 2^-14, a float16 subnormal has as many bits to drop as any other value.
  const float lift = kFloat16 && size < 0x1p-14f ? 0x1p-14f : 0.f;
  const std::uint32_t moved = bits_as<std::uint32_t>(size + lift) + (noise >> (32 - kDropped));
  const float rounded = bits_as<float>(moved >> kDropped << kDropped) - lift;
  return size < kLargest ? __builtin_copysignf(rounded, x) : x;
}

}  // namespace widend
