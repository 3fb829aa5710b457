// The lines along an axis, as keys whose unsigned order is the one that is asked for.
#pragma once

#include "core/offset_calculator.h"
#include "device/cuda/launch.h"
#include "device/sort_keys.h"

namespace widend::cuda {

// A batch of lines. Its element e is number e % length of line e / length.
template <class T>
struct LineKeys {
  static constexpr int kBits = sizeof(T) < 4 ? 16 : 8 * sizeof(T);

  const T* in;
  index_t first, count, length, stride;
  index_t flip;  // All ones for a descending order.

  // Where a line starts in an array that has `extent` along the axis.
  __device__ __forceinline__ index_t start(index_t line, index_t extent) const {
    const index_t outer = stride == 1 ? first + line : quotient(first + line, stride);
    return first + line + outer * (extent - 1) * stride;
  }
  __device__ __forceinline__ const T* elements(index_t line) const {
    return in + start(line, length);
  }
  __device__ __forceinline__ std::uint64_t key(T x) const {
    return (SortKeys<T>::rank(x) ^ flip) + (std::uint64_t{1} << (kBits - 1));
  }
};

// Lists elements of a batch, with their keys.
template <class T>
struct ListElements : LineKeys<T> {
  std::uint64_t* keys = nullptr;
  index_t* numbers = nullptr;

  __device__ void emit(index_t e, index_t offset) const {
    const index_t line = quotient(e, this->length);
    keys[offset] = this->key(this->elements(line)[(e - line * this->length) * this->stride]);
    numbers[offset] = e;
  }
  __device__ void operator()(index_t e) const { emit(e, e); }
};

}  // namespace widend::cuda
