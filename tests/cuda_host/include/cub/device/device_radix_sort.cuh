#pragma once

#include <cub/workspace.h>

#include <algorithm>
#include <vector>

namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}

  T* d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  // As in CUB, only the named bits count, and the result is in either buffer with the other spoilt.
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* workspace, std::size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, Count count, int begin_bit,
                               int end_bit) {
    static_assert(std::is_unsigned_v<Key>);
    return run(workspace, bytes, count, [&] {
      if (begin_bit != 0 || end_bit < 1 || end_bit > 64) return false;
      std::vector<std::pair<Key, Value>> pairs(count);
      for (Count i = 0; i < count; ++i) {
        pairs[i] = {keys.d_buffers[keys.selector][i], values.d_buffers[values.selector][i]};
      }
      std::stable_sort(pairs.begin(), pairs.end(), [&](const auto& a, const auto& b) {
        return a.first << (64 - end_bit) < b.first << (64 - end_bit);
      });
      const int result = keys.selector = values.selector = (end_bit + 7) / 8 % 2;
      for (Count i = 0; i < count; ++i) {
        std::tie(keys.d_buffers[result][i], values.d_buffers[result][i]) = pairs[i];
        keys.d_buffers[1 - result][i] = ~Key{0};
        values.d_buffers[1 - result][i] = ~Value{0};
      }
      return true;
    });
  }
};

}  // namespace cub
