#include "device/cpu/short_axes.h"

#include "core/threads.h"
#include "device/cpu/kernels.h"
#include "device/cpu/strided.h"

namespace widend::cpu {

void side_by_side(const void* data, const Shape& shape, index_t element_bytes,
                  FunctionRef<void(index_t, index_t, const void*)> body) {
  constexpr index_t kBytes = 16 * kKiB;
  const index_t length = shape[1], inner = shape[2], bytes = length * inner * element_bytes;
  const index_t most = min(kMostColumns / inner, kBytes / bytes) / 16 * 16;
  parallel_for(shape[0], round_up(grain_for(2 * bytes), most), [&](index_t first, index_t last) {
    alignas(64) std::byte matrix[kBytes];
    for (index_t count; first < last; first += count) {
      count = min(most, last - first);
      const std::byte* from = static_cast<const std::byte*>(data) + first * bytes;
      if (inner == 1) {
        kernels().transpose(matrix, count, from, length, count, length, element_bytes);
      } else {
        StridedCopy({length, count, inner}, {count * inner, inner, 1}, {inner, length * inner, 1},
                    element_bytes)
            .run(matrix, from, 0, length * count * inner);
      }
      body(first * inner, count * inner, matrix);
    }
  });
}

}  // namespace widend::cpu
