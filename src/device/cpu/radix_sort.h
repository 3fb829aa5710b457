// A stable radix sort. All threads split the keys by their top digit, until each range fits in a
// core's own cache; one thread then finishes it from the lowest digit up.
#pragma once

#include <array>
#include <atomic>
#include <numeric>

#include "device/cpu/cpu_device.h"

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
        longest_(std::clamp(count_ / (2 * thread_count()), kCached / 4, kCached)),
        low_bits_(low_bits),
        arrays_{keys, scratch(keys.shape(), keys.dtype())},
        buffers_{keys.writable<Key>(), arrays_[1].template writable<Key>()} {}

  // Notes keys [first, last), whose values above the low bits are in [low, high), for sorting.
  void add(index_t first, index_t last, index_t low, index_t high) {
    const bool sorted = ascend(buffers_[0] + first, last - first);
    split({first, last - first, sorted ? 0 : bits_for(high - low), 0, Key(low) << low_bits_});
  }

  // The result may be the array that was given, which is used up.
  Array finish() {
    if (count_ == 0) return arrays_[0];
    const Range largest = std::ranges::max(ranges_, {}, &Range::count);
    const index_t result = (largest.buffer + passes_for(largest)) % 2;
    const index_t grain = ceil_div(std::ssize(ranges_) * (kCached / 16), count_);
    parallel_for(std::ssize(ranges_), grain, [&](index_t i, index_t end) {
      for (; i < end; ++i) finish(ranges_[i], buffers_[result]);
    });
    return arrays_[result];
  }

 private:
  static constexpr index_t kCached = 512 * kKiB / sizeof(Key);
  static constexpr int kSplitBits = 8, kFinishBits = 11;

  // Keys that, less `base`, are equal above their `bits` unsorted ones.
  struct Range {
    index_t first, count;
    int bits, buffer;
    Key base;
  };

  // Keys in no order show that at once.
  static bool ascend(const Key* keys, index_t count) {
    std::atomic<bool> sorted = std::is_sorted(keys, keys + min(count, 64));
    parallel_for(sorted ? count - 1 : 0, kCached, [&](index_t first, index_t last) {
      if (sorted && !std::is_sorted(keys + first, keys + last + 1)) sorted = false;
    });
    return sorted;
  }

  static auto digit_at(Key base, int shift, int bits) {
    return [=, mask = (index_t{1} << bits) - 1](Key key) {
      return static_cast<index_t>((key - base) >> shift) & mask;
    };
  }

  template <class Digit, class Offset>
  static void scatter(Key* __restrict to, const Key* from, index_t count, Digit digit,
                      Offset* __restrict next) {
    for (index_t i = 0; i < count; ++i) {
      const Key key = from[i];
      to[next[digit(key)]++] = key;
    }
  }

  template <class Digit, class Offset>
  static void tally(Offset* __restrict counts, const Key* keys, index_t count, Digit digit) {
    for (index_t i = 0; i < count; ++i) ++counts[digit(keys[i])];
  }

  void split(Range range) {
    if (range.count <= longest_ || range.bits == 0) {
      for (index_t at = 0; at < range.count; at += kCached) {
        ranges_.push_back({range.first + at, min(kCached, range.count - at), range.bits,
                           range.buffer, range.base});
      }
      return;
    }
    const int bits = std::min({range.bits, kSplitBits, bits_for(range.count / (kCached / 32))});
    const int rest = range.bits - bits;
    const auto digit = digit_at(range.base, low_bits_ + rest, bits);
    const index_t digits = index_t{1} << bits, stride = digits + 16;  // No shared cache lines.
    const index_t part = part_length(range.count), parts = ceil_div(range.count, part);
    const Key* from = buffers_[range.buffer] + range.first;
    std::vector<index_t> offsets(parts * stride), starts{0};
    parallel_for(range.count, part, [&](index_t first, index_t last) {
      tally(&offsets[first / part * stride], from + first, last - first, digit);
    });
    for (index_t d = 0, total = 0; d < digits; ++d) {
      for (index_t p = 0; p < parts; ++p) total += std::exchange(offsets[p * stride + d], total);
      if (total > starts.back()) starts.push_back(total);
    }
    if (starts.size() == 2)
      return split({range.first, range.count, rest, range.buffer, range.base});
    Key* to = buffers_[1 - range.buffer] + range.first;
    parallel_for(range.count, part, [&](index_t first, index_t last) {
      scatter(to, from + first, last - first, digit, &offsets[first / part * stride]);
    });
    for (index_t i = 1; i < std::ssize(starts); ++i) {
      split({range.first + starts[i - 1], starts[i] - starts[i - 1], rest, 1 - range.buffer,
             range.base});
    }
  }

  static index_t passes_for(Range range) {
    return ceil_div(range.bits, std::clamp(bits_for(range.count) - 1, 1, kFinishBits));
  }

  void finish(Range range, Key* result) const {
    Key *from = buffers_[range.buffer] + range.first,
        *to = buffers_[1 - range.buffer] + range.first;
    if (range.count < 64) {
      std::sort(from, from + range.count);
    } else if (range.bits > 0) {
      const auto bits = static_cast<int>(ceil_div(range.bits, passes_for(range)));
      for (int done = 0; done < range.bits; done += 2 * bits) {
        // One reading counts for two passes.
        const int shift = low_bits_ + done, next = done + bits < range.bits ? shift + bits : shift;
        const std::array digits{digit_at(range.base, shift, bits),
                                digit_at(range.base, next, bits)};
        std::uint32_t offsets[2][1 << kFinishBits];
        for (auto& counts : offsets) std::fill_n(counts, 1 << bits, 0);
        for (const Key key : std::span(from, range.count)) {
          ++offsets[0][digits[0](key)];
          ++offsets[1][digits[1](key)];
        }
        for (int i = 0; i <= (next > shift); ++i) {
          if (offsets[i][digits[i](*from)] == range.count) continue;
          std::exclusive_scan(offsets[i], offsets[i] + (1 << bits), offsets[i], 0u);
          scatter(to, from, range.count, digits[i], offsets[i]);
          std::swap(from, to);
        }
      }
    }
    if (from != result + range.first) std::copy_n(from, range.count, to);
  }

  const index_t count_;
  const index_t longest_;  // Of the ranges that one thread finishes.
  const int low_bits_;
  const Array arrays_[2];
  Key* const buffers_[2];
  std::vector<Range> ranges_;
};

}  // namespace widend::cpu
