// Running an operator's own function on a GPU.
#pragma once

#include "core/layout.h"
#include "cuda/launch.h"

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
  Layout<kInputs> layout;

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
  const Layout<sizeof...(kInput)> layout(
      out.shape(), {broadcast_strides(inputs[kInput].shape(), out.shape())...});
  launch<kBlockThreads>(
      gpu, ceil_div(out.size(), Job::kElements),
      Job{function, out.writable<T>(), out.size(), {inputs[kInput].template data<T>()...}, layout});
}

template <class T, int kCount, class Function>
struct MapRows {
  using Unit = Pack<T, kCount>;

  Function function;
  Unit* table;
  const index_t* rows;
  const Unit* values;
  index_t units;  // In a row.

  __device__ void operator()(index_t i) const {
    const index_t row = i / units;
    Unit* place = table + rows[row] * units + (i - row * units);
    Unit old = *place;
    const Unit value = values[i];
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) {
      old.item[k] =
          cast<T>(function(cast<Compute<T>>(old.item[k]), cast<Compute<T>>(value.item[k])));
    }
    *place = old;
  }
};

template <class T, int kCount = 16 / sizeof(T), class Function>
void map_rows(const Gpu& gpu, const Function& function, const Array& table, const Array& rows,
              const Array& values) {
  const index_t columns = table.shape()[1];
  if constexpr (kCount > 1) {
    if (common_alignment(columns * sizeof(T), table.data(), values.data()) < 16) {
      return map_rows<T, 1>(gpu, function, table, rows, values);
    }
  }
  using Unit = Pack<T, kCount>;
  launch(gpu, values.size() / kCount,
         MapRows<T, kCount, Function>{function, table.writable<Unit>(), rows.data<index_t>(),
                                      values.data<Unit>(), columns / kCount});
}

}  // namespace widend::cuda
