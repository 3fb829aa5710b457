// What the CPU's products and convolutions share in cutting their work into tasks.
#pragma once

#include "device/cpu/cpu_device.h"

namespace widend::cpu {

// The kernels add in float32. Deeper products take the path that adds pieces in float64.
inline constexpr index_t kDeepestInFloat = 1 << 16;
inline constexpr index_t kLeastTaskTerms = 1 << 19;

// The size of the fewest equal parts of at most about `most`, as a multiple of `step`.
inline index_t even_part(index_t extent, index_t most, index_t step) {
  return round_up(ceil_div(extent, ceil_div(extent, most)), step);
}

struct TileCorner {
  index_t matrix, row, column;
};

// Transposes each sample's (channels, pixels), or the reverse.
inline void transpose_samples(const Array& to, const Array& from, index_t rows) {
  const index_t each = from.size() / from.shape()[0], columns = each / rows;
  std::byte* const target = const_cast<std::byte*>(to.data());
  parallel_for(from.shape()[0], grain_for(8 * each), [&](index_t n, index_t last) {
    for (; n < last; ++n) {
      kernels().transpose(target + 4 * n * each, rows, from.data() + 4 * n * each, columns, rows,
                          columns, 4);
    }
  });
}

// Each thread's scratch memory.
class ThreadRooms {
 public:
  ThreadRooms(index_t threads, index_t each)
      : threads_(threads),
        each_(round_up(each, 16)),
        memory_(scratch({threads_, each_}, DType::float32)),
        first_(memory_.writable<float>()) {}

  float* own() const { return first_ + thread_number() % threads_ * each_; }

 private:
  const index_t threads_, each_;
  const Array memory_;
  float* const first_;
};

}  // namespace widend::cpu
