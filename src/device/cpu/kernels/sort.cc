// Quicksort on one thread: partitions in vectors, down to ranges that a bitonic network sorts in
// registers.
#include <utility>

#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

constexpr int kRegisters = 16;

template <class Key>
constexpr int kLanes = kVectorBytes / sizeof(Key);
template <class Key>
using Keys = Vector<Key, kLanes<Key>>;

template <class V>
WIDEND_INLINE V min_lanes(V a, V b) {
  return a < b ? a : b;
}
template <class V>
WIDEND_INLINE V max_lanes(V a, V b) {
  return a < b ? b : a;
}

// ---- The network ----

// Key number e is in register e % kCount and lane e / kCount, so most steps need no shuffle.
template <class Key, int kCount, class Lanes = std::make_integer_sequence<int, kLanes<Key>>>
struct Network;

template <class Key, int kCount, int... kLane>
struct Network<Key, kCount, std::integer_sequence<int, kLane...>> {
  using V = Keys<Key>;
  static constexpr int kWidth = kLanes<Key>, kKeys = kCount * kWidth;

  // Orders each key e with its partner e ^ kMask.
  template <int kMask>
  WIDEND_INLINE static void step(V (&v)[kCount]) {
    constexpr int kAcross = kMask / kCount;
    constexpr int kUpper = static_cast<int>(std::bit_floor(unsigned{kAcross}));
    WIDEND_UNROLL
    for (int r = 0; r < kCount; ++r) {
      const int other = r ^ kMask % kCount;
      if (other < r) continue;
      const V partner = __builtin_shufflevector(v[other], v[other], (kLane ^ kAcross)...);
      const V low = min_lanes(v[r], partner), high = max_lanes(v[r], partner);
      v[other] = __builtin_shufflevector(
          high, low, ((kLane ^ kAcross) + (((kLane ^ kAcross) & kUpper) ? kWidth : 0))...);
      v[r] = __builtin_shufflevector(low, high, (kLane + ((kLane & kUpper) ? kWidth : 0))...);
    }
  }
  template <int kGap>
  WIDEND_INLINE static void merge(V (&v)[kCount]) {
    if constexpr (kGap > 0) {
      step<kGap>(v);
      merge<kGap / 2>(v);
    }
  }
  template <int kRun>
  WIDEND_INLINE static void sort_runs(V (&v)[kCount]) {
    if constexpr (kRun > 2) sort_runs<kRun / 2>(v);
    step<kRun - 1>(v);
    merge<kRun / 4>(v);
  }

  [[gnu::noinline]] static void sort(Key* keys, index_t count) {
    const V padding = V{} + std::numeric_limits<Key>::max();
    V v[kCount];
    V padded[kCount];
    for (V& vector : padded) vector = padding;
    std::memcpy(padded, keys, count * sizeof(Key));
    WIDEND_UNROLL
    for (int r = 0; r < kCount; ++r) v[r] = padded[r];
    sort_runs<kKeys>(v);
    interleave<kLane...>(v);  // Into the order of memory.
    WIDEND_UNROLL
    for (int r = 0; r < kCount; ++r) padded[r] = v[r];
    std::memcpy(keys, padded, count * sizeof(Key));
  }
};

template <class Key>
void sort_few(Key* keys, index_t count) {
  constexpr index_t kMost = kRegisters * kLanes<Key>;
  if (count <= kMost / 4) return Network<Key, kRegisters / 4>::sort(keys, count);
  if (count <= kMost / 2) return Network<Key, kRegisters / 2>::sort(keys, count);
  Network<Key, kRegisters>::sort(keys, count);
}

// ---- Partitioning ----

#ifdef __AVX2__
// For each set of 32-bit lanes, the order that puts those lanes last.
struct LaneOrders {
  alignas(32) std::int32_t of[256][8] = {};

  constexpr LaneOrders() {
    for (int set = 0; set < 256; ++set) {
      int next = 0;
      for (int i = 0; i < 16; ++i) {
        if ((set >> i % 8 & 1) == i / 8) of[set][next++] = i % 8;
      }
    }
  }
};
constexpr LaneOrders kLaneOrders;
#endif

// Writes keys at both ends of a gap, which may be overwritten anywhere within a vector of its ends.
template <class Key>
struct Gap {
  Key *left, *right;
  Key pivot;

  WIDEND_INLINE void put(Key key) {
    const bool large = key > pivot;
    *left = right[-1] = key;
    left += !large;
    right -= large;
  }

  WIDEND_INLINE void put(Keys<Key> keys) {
#ifdef __AVX2__
    const int mask = _mm256_movemask_ps(__m256(keys > pivot));
    const __m256i parted =
        _mm256_permutevar8x32_epi32(__m256i(keys), load<__m256i>(kLaneOrders.of[mask]));
    const int large = __builtin_popcount(mask) / (8 / kLanes<Key>);
    store(left, parted);
    store(right - kLanes<Key>, parted);
    left += kLanes<Key> - large;
    right -= large;
#else
    WIDEND_UNROLL
    for (int lane = 0; lane < kLanes<Key>; ++lane) put(keys[lane]);
#endif
  }
};

// A block from each end is set aside, which opens a gap there. The next block is always read from
// the end whose gap is smaller.
template <class Key>
index_t partition(Key* keys, index_t count, Key pivot) {
  constexpr index_t kVectors = 4, kWidth = kLanes<Key>, kBlock = kVectors * kWidth;
  alignas(64) Key aside[3 * kBlock];
  Gap<Key> gap{keys, keys + count, pivot};
  index_t waiting = count;
  if (count < 2 * kBlock) {
    std::memcpy(aside, keys, count * sizeof(Key));
  } else {
    const Key *front = keys + kBlock, *back = keys + count - kBlock;
    std::memcpy(aside, keys, kBlock * sizeof(Key));
    std::memcpy(aside + kBlock, back, kBlock * sizeof(Key));
    while (back - front >= kBlock) {
      const bool from_front = front - gap.left <= gap.right - back;
      const Key* block = from_front ? front : back - kBlock;
      front += from_front ? kBlock : 0;
      back -= from_front ? 0 : kBlock;
      Keys<Key> vectors[kVectors];
      WIDEND_UNROLL
      for (index_t i = 0; i < kVectors; ++i) vectors[i] = load<Keys<Key>>(block + i * kWidth);
      WIDEND_UNROLL
      for (index_t i = 0; i < kVectors; ++i) gap.put(vectors[i]);
    }
    std::memcpy(aside + 2 * kBlock, front, kBlock * sizeof(Key));
    waiting = 2 * kBlock + (back - front);
  }
  // With the odd keys gone first, the gap stays a whole number of vectors.
  while (waiting % kWidth != 0) gap.put(aside[--waiting]);
  for (index_t i = 0; i < waiting; i += kWidth) gap.put(load<Keys<Key>>(aside + i));
  return gap.left - keys;
}

template <class Key>
WIDEND_INLINE Key median(Key a, Key b, Key c) {
  return max_lanes(min_lanes(a, b), min_lanes(max_lanes(a, b), c));
}

template <class Key>
void sort(Unsorted<Key> range) {
  while (!range.is_sorted()) {
    if (range.count <= kRegisters * kLanes<Key>) return sort_few(range.keys, range.count);
    const index_t step = range.count / 9;
    const auto of_three = [&](index_t first) {
      const Key* keys = range.keys + first * step + step / 2;
      return median(keys[0], keys[3 * step], keys[6 * step]);
    };
    const Key pivot = range.pivot(median(of_three(0), of_three(1), of_three(2)));
    const index_t left = partition(range.keys, range.count, pivot);
    sort(range.left(pivot, left));
    range = range.right(pivot, left);
  }
}

}  // namespace

index_t partition32(std::int32_t* keys, index_t count, std::int32_t pivot) {
  return partition(keys, count, pivot);
}
index_t partition64(std::int64_t* keys, index_t count, std::int64_t pivot) {
  return partition(keys, count, pivot);
}
void sort32(Unsorted<std::int32_t> range) { sort(range); }
void sort64(Unsorted<std::int64_t> range) { sort(range); }

}  // namespace widend::cpu::WIDEND_ISA
