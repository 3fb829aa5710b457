// A stable radix sort. All threads split the keys by their top digit, until each range fits in a
// core's own cache; one thread then finishes it from the lowest digit up.
#pragma once

#include <numeric>

#include "cpu/cpu_device.h"

namespace widend::cpu {

// One part of the work for each thread, unless that would make parts tiny, or too long to
// interrupt. A stable sort has one answer, so the cut does not show in the result.
inline index_t part_length(index_t count) {
  return std::clamp<index_t>(ceil_div(count, thread_count()), 1 << 13, 1 << 22);
}

template <class Key>
class RadixSort {
 public:
  // The lowest `low_bits` of the keys must ascend already.
  RadixSort(const Array& keys, int low_bits)
      : count_(keys.bytes() / index_t{sizeof(Key)}),
        low_bits_(low_bits),
        spare_(scratch(keys.shape(), keys.dtype())),
        buffers_{keys.writable<Key>(), spare_.writable<Key>()} {}

  // Sorts in place by the `bits` above those.
  void run(int bits) {
    split({0, count_, bits, 0});
    const index_t grain = ceil_div(std::ssize(ranges_) * (kCached / 8), greater(count_, 1));
    parallel_for(std::ssize(ranges_), greater(grain, 1), [&](index_t i, index_t end) {
      for (; i < end; ++i) finish(ranges_[i]);
    });
  }

 private:
  static constexpr index_t kCached = 256 * 1024 / sizeof(Key);
  static constexpr int kSplitBits = 8, kFinishBits = 11;

  // Keys that are equal above their `bits` unsorted ones.
  struct Range {
    index_t first, count;
    int bits, buffer;
  };

  static auto digit_at(int shift, int bits) {
    return [shift, mask = (index_t{1} << bits) - 1](Key key) {
      return static_cast<index_t>(key >> shift) & mask;
    };
  }

  template <class Digit, class Place>
  static void scatter(Key* __restrict to, const Key* from, index_t count, Digit digit,
                      Place* __restrict next) {
    for (index_t i = 0; i < count; ++i) {
      const Key key = from[i];
      to[next[digit(key)]++] = key;
    }
  }

  template <class Digit, class Place>
  static void tally(Place* __restrict counts, const Key* keys, index_t count, Digit digit) {
    for (index_t i = 0; i < count; ++i) ++counts[digit(keys[i])];
  }

  void split(Range range) {
    if (range.count <= kCached || range.bits == 0) {
      for (index_t at = 0; at < range.count; at += kCached) {
        ranges_.push_back(
            {range.first + at, lesser(kCached, range.count - at), range.bits, range.buffer});
      }
      return;
    }
    const int bits = std::min({range.bits, kSplitBits, bits_for(range.count / (kCached / 16))});
    const int rest = range.bits - bits;
    const auto digit = digit_at(low_bits_ + rest, bits);
    const index_t digits = index_t{1} << bits, stride = digits + 16;  // No shared cache lines.
    const index_t part = part_length(range.count), parts = ceil_div(range.count, part);
    const Key* from = buffers_[range.buffer] + range.first;
    std::vector<index_t> places(parts * stride), starts{0};
    parallel_for(range.count, part, [&](index_t first, index_t last) {
      tally(&places[first / part * stride], from + first, last - first, digit);
    });
    for (index_t d = 0, total = 0; d < digits; ++d) {
      for (index_t p = 0; p < parts; ++p) total += std::exchange(places[p * stride + d], total);
      if (total > starts.back()) starts.push_back(total);
    }
    if (starts.size() == 2) return split({range.first, range.count, rest, range.buffer});
    Key* to = buffers_[1 - range.buffer] + range.first;
    parallel_for(range.count, part, [&](index_t first, index_t last) {
      scatter(to, from + first, last - first, digit, &places[first / part * stride]);
    });
    for (index_t i = 1; i < std::ssize(starts); ++i) {
      split({range.first + starts[i - 1], starts[i] - starts[i - 1], rest, 1 - range.buffer});
    }
  }

  void finish(Range range) const {
    Key *from = buffers_[range.buffer] + range.first,
        *to = buffers_[1 - range.buffer] + range.first;
    if (range.count < 64) {
      std::sort(from, from + range.count);
    } else if (range.bits > 0) {
      const index_t passes = ceil_div(range.bits, lesser(kFinishBits, bits_for(range.count) - 1));
      const auto bits = static_cast<int>(ceil_div(range.bits, passes));
      for (int done = 0; done < range.bits; done += bits) {
        const auto digit = digit_at(low_bits_ + done, bits);
        std::uint32_t places[1 << kFinishBits];
        std::fill_n(places, 1 << bits, 0);
        tally(places, from, range.count, digit);
        if (places[digit(*from)] == range.count) continue;
        std::exclusive_scan(places, places + (1 << bits), places, 0u);
        scatter(to, from, range.count, digit, places);
        std::swap(from, to);
      }
    }
    if (from != buffers_[0] + range.first) std::copy_n(from, range.count, to);
  }

  const index_t count_;
  const int low_bits_;
  const Array spare_;
  Key* const buffers_[2];
  std::vector<Range> ranges_;
};

}  // namespace widend::cpu
