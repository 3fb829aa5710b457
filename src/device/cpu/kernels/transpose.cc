// Transposing a tile, in squares whose rows are one vector each.
#include <utility>

#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

template <class T, int... kLane>
WIDEND_INLINE void transpose_square(T* to, index_t to_stride, const T* from, index_t from_stride,
                                    std::integer_sequence<int, kLane...>) {
  constexpr int kSide = sizeof...(kLane);
  using V = Vector<T, kSide>;
  V rows[] = {load<V>(from + kLane * from_stride)...};
  interleave<kLane...>(rows);
  (store(to + kLane * to_stride, rows[kLane]), ...);
}

template <class T>
void transpose(T* to, index_t to_stride, const T* from, index_t from_stride, index_t rows,
               index_t columns) {
  constexpr int kSide = static_cast<int>(min(16, kVectorBytes / sizeof(T)));
  const index_t whole_rows = rows - rows % kSide, whole_columns = columns - columns % kSide;
  for (index_t i = 0; i < whole_rows; i += kSide) {
    for (index_t j = 0; j < whole_columns; j += kSide) {
      // The rows that come next, a line at a time.
      if (j * sizeof(T) % kLine == 0 && i + 2 * kSide <= rows) {
        for (index_t r = i + kSide; r < i + 2 * kSide; ++r) {
          prefetch(reinterpret_cast<const std::byte*>(from + r * from_stride + j));
        }
      }
      transpose_square(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride,
                       std::make_integer_sequence<int, kSide>());
    }
  }
  for (index_t i = whole_rows; i < rows; ++i) {
    for (index_t j = 0; j < whole_columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
  for (index_t j = whole_columns; j < columns; ++j) {
    for (index_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

// An element of 16 bytes is a vector already.
void transpose_wide(std::byte* to, index_t to_stride, const std::byte* from, index_t from_stride,
                    index_t rows, index_t columns) {
  for (index_t first = 0; first < rows; first += 4) {
    for (index_t j = 0; j < columns; ++j) {
      for (index_t i = first; i < min(rows, first + 4); ++i) {
        __builtin_memcpy(to + 16 * (j * to_stride + i), from + 16 * (i * from_stride + j), 16);
      }
    }
  }
}

}  // namespace

void transpose(std::byte* to, index_t to_stride, const std::byte* from, index_t from_stride,
               index_t rows, index_t columns, index_t bytes) {
  const auto run = [&]<class T>(T) {
    transpose(reinterpret_cast<T*>(to), to_stride, reinterpret_cast<const T*>(from), from_stride,
              rows, columns);
  };
  switch (bytes) {
    case 1: return run(std::uint8_t{});
    case 2: return run(std::uint16_t{});
    case 4: return run(std::uint32_t{});
    case 8: return run(std::uint64_t{});
    default: return transpose_wide(to, to_stride, from, from_stride, rows, columns);
  }
}

}  // namespace widend::cpu::WIDEND_ISA
