// Running an operator's own function on a GPU.
#pragma once

#include "core/offset_calculator.h"
#include "device/cuda/launch.h"

namespace widend::cuda {

// A block takes a tile, and each thread loads its elements before it computes any.
template <class T, class Function, std::size_t... kInput>
struct MapTile {
  static constexpr int kPerThread = 4;
  static constexpr index_t kElements = kPerThread * kBlockThreads;
  static constexpr std::size_t kInputs = sizeof...(kInput);

  Function function;
  T* out;
  index_t size;
  const T* in[kInputs];
  OffsetCalculator<kInputs> layout;

  __device__ void operator()(index_t tile) const {
    const index_t first = tile * kElements + thread_in_block();
    T values[kPerThread][kInputs] = {};
    WIDEND_UNROLL
    for (int k = 0; k < kPerThread; ++k) {
      if (first + k * kBlockThreads >= size) break;
      index_t offsets[kInputs];
      layout.locate(first + k * kBlockThreads, offsets);
      ((values[k][kInput] = in[kInput][offsets[kInput]]), ...);
    }
    WIDEND_UNROLL
    for (int k = 0; k < kPerThread; ++k) {
      if (first + k * kBlockThreads >= size) break;
      out[first + k * kBlockThreads] = cast<T>(function(cast<Compute<T>>(values[k][kInput])...));
    }
  }
};

template <class T, class Function, std::size_t... kInput>
void map(const Gpu& gpu, const Function& function, const Array& out, Arrays inputs,
         std::index_sequence<kInput...>) {
  if (out.size() == 0) return;
  using Job = MapTile<T, Function, kInput...>;
  const OffsetCalculator<sizeof...(kInput)> layout(
      out.shape(), {broadcast_strides(inputs[kInput].shape(), out.shape())...});
  launch<kBlockThreads>(
      gpu, ceil_div(out.size(), Job::kElements),
      Job{function, out.writable<T>(), out.size(), {inputs[kInput].template data<T>()...}, layout});
}

}  // namespace widend::cuda
