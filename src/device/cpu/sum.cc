// Sums along an axis. A long axis is cut into pieces whose length depends on the shape alone.
#include "device/cpu/cpu_device.h"
#include "device/cpu/short_axes.h"

namespace widend::cpu {

void CpuDevice::sum(const Array& out, const Array& in) {
  if (out.size() == 0) return;
  const index_t outer = in.shape()[0], length = in.shape()[1], inner = in.shape()[2];
  const DType wide = wide_dtype(in.dtype());
  const index_t element = size_of(in.dtype());
  const index_t tile = min(inner, kSumColumns);
  const index_t tiles = ceil_div(inner, tile);
  // At least 2048 rows to a piece keep the partial sums under 0.4% of the input.
  const index_t piece = max(2048, grain_for(tile * element) / (inner == 1 ? 4 : 1));
  const index_t pieces = max(1, ceil_div(length, piece));
  const std::byte* source = readable(in);

  if (has_short_axes(outer, length, inner)) {
    static_assert(kMostColumns <= kSumColumns);
    std::byte* target = out.writable();
    return side_by_side(
        source, in.shape(), element, [&](index_t first, index_t columns, const void* matrix) {
          alignas(64) std::byte row[kMostColumns * 8];
          kernels().sum_rows(
              row, {static_cast<const std::byte*>(matrix), in.dtype(), columns, columns}, length);
          kernels().convert(out.dtype(), target + first * size_of(out.dtype()), wide, row, columns);
        });
  }
  const Array sums = pieces == 1 ? out : scratch({outer, pieces, inner}, wide);
  std::byte* target = sums.writable();
  const index_t task_bytes = max(1, min(length, piece)) * tile * element;
  parallel_for(outer * pieces * tiles, grain_for(task_bytes), [&](index_t task, index_t end) {
    alignas(64) std::byte row[kSumColumns * 8];
    for (index_t count; inner == 1 && task < end; task += count) {
      count = min(kSumColumns, end - task);
      kernels().sum_lines(row, {source, in.dtype(), length, piece, pieces}, task, count);
      kernels().convert(sums.dtype(), target + task * size_of(sums.dtype()), wide, row, count);
    }
    for (; task < end; ++task) {
      const index_t out_row = task / tiles, column = task % tiles * tile;
      const index_t first = out_row % pieces * piece;
      const index_t columns = min(tile, inner - column);
      const index_t offset = (out_row / pieces * length + first) * inner + column;
      kernels().sum_rows(row, {source + offset * element, in.dtype(), inner, columns},
                         min(piece, length - first));
      kernels().convert(sums.dtype(), target + (out_row * inner + column) * size_of(sums.dtype()),
                        wide, row, columns);
    }
  });
  if (pieces > 1) sum(out, sums);
}

}  // namespace widend::cpu
