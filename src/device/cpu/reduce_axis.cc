#include "device/cpu/reduce_axis.h"

#include "device/cpu/kernels.h"
#include "device/cpu/short_axes.h"

namespace widend::cpu {
namespace {

struct ReduceTile {
  const void* in;
  index_t rows, stride, columns;
  index_t index;   // Of its first column in (outer, inner).
  index_t result;  // The same in the output.
};

void reduce_tile(const ReduceLoops& loops, const Writer& out, const ReduceTile& tile) {
  const index_t end = tile.rows * tile.stride;
  index_t width = tile.columns;
  while (tile.stride == tile.columns && 2 * width <= min(kReduceLanes, end)) width *= 2;
  alignas(64) std::byte totals[kMostColumns * kLargestAccumulator], results[kMostColumns * 8];
  loops.start(loops.totals_class, totals, tile.index, tile.columns, width);
  loops.add(loops.reducer, totals, tile.in, width, max(width, tile.stride), end);
  loops.finish(results, totals, tile.columns, width);
  kernels().convert(out.dtype(), out.at(tile.result), loops.result_dtype, results, tile.columns);
}

}  // namespace

void reduce_tiles(const ReduceLoops& loops, const ReduceJob& job) {
  const index_t length = job.length, inner = job.inner, element = loops.element_bytes;
  if (job.pieces == 1 && has_short_axes(job.outer, length, inner)) {
    return side_by_side(job.in, {job.outer, length, inner}, element,
                        [&](index_t first, index_t columns, const void* matrix) {
                          reduce_tile(loops, job.out,
                                      {matrix, length, columns, columns, first, first});
                        });
  }
  const index_t tiles = ceil_div(inner, kMostColumns);
  const index_t grain = grain_for(max(job.piece * min(inner, kMostColumns) * element, 64));
  parallel_for(job.outer * job.pieces * tiles, grain, [&](index_t first, index_t last) {
    for (index_t task = first; task < last; ++task) {
      const index_t out_row = task / tiles, column = task % tiles * kMostColumns;
      const index_t outer = out_row / job.pieces, row = out_row % job.pieces * job.piece;
      reduce_tile(loops, job.out,
                  {.in = job.in + ((outer * length + row) * inner + column) * element,
                   .rows = min(job.piece, length - row),
                   .stride = inner,
                   .columns = min(kMostColumns, inner - column),
                   .index = outer * inner + column,
                   .result = out_row * inner + column});
    }
  });
}

}  // namespace widend::cpu
