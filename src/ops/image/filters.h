// Which of a source's pixels make each pixel of a resized axis, and with what weights.
#pragma once

#include <cmath>

#include "ops/image/resample.h"

namespace widend {

// It may reach past the source's ends, where the edge repeats.
struct Taps {
  index_t first, count;
  double head, tail;  // For a box, its ends' weights. Else `head` is the sample's fraction.
};

struct AxisFilter {
  // OpenCV's weights for uint8 are whole multiples of one in this many.
  static constexpr double kFixedOne = 2048;

  Filter filter;
  index_t source, target;
  bool fixed_point;

  WIDEND_INLINE bool is_box() const { return filter == Filter::area || filter == Filter::window; }

  WIDEND_INLINE index_t most_taps() const {
    if (is_box()) return source / target + 2;
    return filter == Filter::nearest   ? 1
           : filter == Filter::cubic   ? 4
           : filter == Filter::lanczos ? 8
                                       : 2;
  }

  // A bound on the number of pixels that read any one of the source's.
  index_t most_readers() const {
    const __int128 bound = (__int128{most_taps()} + 2) * target / max(source - 1, 1) + 2;
    return bound < target ? static_cast<index_t>(bound) : target;
  }

  // Neither `first` nor `first + count` ever falls as `pixel` rises.
  WIDEND_INLINE Taps taps(index_t pixel) const {
    if (is_box()) {
      const Point begin = start_of(pixel), end = start_of(pixel + 1);
      const index_t count = end.whole + (end.fraction > 0) - begin.whole;
      return {begin.whole, count, 1 - begin.fraction, end.fraction > 0 ? end.fraction : 1};
    }
    if (filter == Filter::nearest) return {nearest_to(pixel), 1, 0, 0};
    const Point at = sample_of(pixel);
    return {at.whole + 1 - most_taps() / 2, most_taps(), at.fraction, 0};
  }

  WIDEND_INLINE double weight(const Taps& taps, index_t k) const {
    if (filter == Filter::nearest || taps.count == 1) return 1;
    if (filter == Filter::window) return 1 / real(taps.count);
    if (filter == Filter::area) {
      const double covered = k == 0 ? taps.head : k == taps.count - 1 ? taps.tail : 1;
      return covered * real(target) / real(source);
    }
    const double exact = interpolating(taps.head, k);
    return fixed_point ? std::rint(static_cast<float>(exact) * kFixedOne) : exact;
  }

 private:
  struct Point {
    index_t whole;
    double fraction;
  };

  WIDEND_INLINE static double real(index_t n) { return static_cast<double>(n); }

  WIDEND_INLINE static Point divided(__int128 above, __int128 below) {
    const __int128 whole = above < 0 ? -1 : above / below;
    const auto rest = static_cast<std::uint64_t>(above - whole * below);
    return {static_cast<index_t>(whole),
            static_cast<double>(rest) / static_cast<double>(static_cast<std::uint64_t>(below))};
  }
  WIDEND_INLINE Point start_of(index_t pixel) const {
    return divided(__int128{pixel} * source, target);
  }

  // Where OpenCV's rounding of positions is harmless it is followed, to give the same pixels.
  WIDEND_INLINE bool is_short() const { return max(source, target) <= 8192; }
  WIDEND_INLINE double step() const { return 1 / (real(target) / real(source)); }
  WIDEND_INLINE index_t nearest_to(index_t pixel) const {
    return is_short() ? static_cast<index_t>(real(pixel) * step()) : start_of(pixel).whole;
  }

  WIDEND_INLINE Point sample_of(index_t pixel) const {
    if (filter == Filter::corners) {
      return divided(__int128{pixel} * (source - 1), max(target - 1, 1));
    }
    if (filter == Filter::area_blend) {
      const index_t whole = nearest_to(pixel);
      if (is_short()) {
        const double beyond = real(pixel + 1) - real(whole + 1) * (real(target) / real(source));
        const double rounded = static_cast<float>(beyond);
        return {whole, rounded <= 0 || rounded >= 1 ? 0 : fixed_point ? rounded : beyond};
      }
      const __int128 beyond = __int128{pixel + 1} * source - __int128{whole + 1} * target;
      return {whole, beyond > 0 ? divided(beyond, source).fraction : 0};
    }
    if (fixed_point && is_short()) {
      const double at = static_cast<float>((real(pixel) + 0.5) * step() - 0.5);
      return {static_cast<index_t>(std::floor(at)), at - std::floor(at)};
    }
    return divided((2 * __int128{pixel} + 1) * source - target, 2 * __int128{target});
  }

  WIDEND_INLINE static double lanczos(double distance) {
    const double angle = distance * 3.141592653589793;
    return std::sin(angle) * std::sin(angle / 4) / (angle * angle);
  }
  WIDEND_INLINE double interpolating(double fraction, index_t k) const {
    const index_t before = most_taps() / 2 - 1;
    if (fraction == 0 || fraction == 1) return k == before + (fraction == 1);
    const double x = std::fabs(real(k - before) - fraction);
    if (filter == Filter::cubic) {
      return x < 1 ? (1.25 * x - 2.25) * x * x + 1 : ((3.75 - 0.75 * x) * x - 6) * x + 3;
    }
    if (filter != Filter::lanczos) return 1 - x;
    double total = 0;
    for (index_t other = 0; other < 8; ++other) total += lanczos(real(other - 3) - fraction);
    return lanczos(x) / total;
  }
};

}  // namespace widend
