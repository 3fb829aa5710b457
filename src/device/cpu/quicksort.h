// What the one-thread and the many-thread parts of quicksort share.
#pragma once

#include "widend/base.h"

namespace widend::cpu {

// Keys still to be sorted, which all lie within [low, high].
template <class Key>
struct Unsorted {
  Key* keys;
  index_t count;
  Key low, high;
  index_t depth_limit;  // Splits left before sampled pivots are given up as unlucky.

  WIDEND_INLINE bool is_sorted() const { return count < 2 || low == high; }

  // Keys up to the pivot go left. Halving the bounds ends after 64 splits, whatever the keys.
  WIDEND_INLINE Key pivot(Key median) const {
    if (depth_limit <= 0) return (low >> 1) + (high >> 1) + (low & high & 1);
    return median < high ? median : high - 1;
  }
  WIDEND_INLINE Unsorted left(Key pivot, index_t size) const {
    return {keys, size, low, pivot, depth_limit - 1};
  }
  WIDEND_INLINE Unsorted right(Key pivot, index_t left_size) const {
    return {keys + left_size, count - left_size, pivot + 1, high, depth_limit - 1};
  }
};

template <class Key>
struct SortKernels {
  // Moves the keys up to `pivot` to the front, and returns how many they are.
  index_t (*partition)(Key* keys, index_t count, Key pivot);
  void (*sort)(Unsorted<Key> range);
};

// Sorts with all threads, and can be interrupted.
template <class Key>
void quicksort(Key* keys, index_t count);

}  // namespace widend::cpu
