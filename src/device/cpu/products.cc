// Cutting float32 products and convolutions into tiles, which threads share.
#include "device/cpu/products.h"

#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

constexpr index_t kTallestTile = 2048;

// The height and width with which the threads finish soonest. Tiles above one another each pack
// the same columns, and those side by side each read the same rows.
std::pair<index_t, index_t> tile_extents(index_t count, index_t rows, index_t columns,
                                         index_t depth, index_t threads) {
  const index_t least_down = ceil_div(rows, kTallestTile), least_across = ceil_div(columns, 208);
  const auto extents = [&](index_t down, index_t across) {
    return std::pair(round_up(ceil_div(rows, down), kTileRowStep),
                     round_up(ceil_div(columns, across), kTileColumnStep));
  };
  auto best = extents(least_down, least_across);
  if (count * least_down * least_across >= 16 * threads) return best;
  threads = min(threads, count * rows * columns * depth / kLeastTaskTerms);
  index_t least_time = INT64_MAX;
  for (index_t across = least_across; threads > 1 && across < least_across + threads; ++across) {
    const index_t beside = count * across;
    for (const index_t down : {least_down, ceil_div(round_up(beside * least_down, threads), beside),
                               round_up(least_down, threads)}) {
      const auto [height, width] = extents(down, across);
      const index_t tiles = count * ceil_div(rows, height) * ceil_div(columns, width);
      const index_t time = ceil_div(tiles, threads) * (height + 8) * (width + 4);
      if (time < least_time) least_time = time, best = {height, width};
    }
  }
  return best;
}

// Multiplies `count` matrices. `describe` gives a tile its factors, and says where it goes.
void multiply_tiles(index_t count, index_t rows, index_t columns, index_t depth,
                    FunctionRef<void(ProductTile&, TileCorner, index_t* out_columns)> describe) {
  const index_t chunk = even_part(depth, columns <= 64 ? 768 : 288, 1);
  const index_t threads = thread_count();
  const auto extents = tile_extents(count, rows, columns, depth, threads);
  const index_t height = extents.first, width = extents.second;
  const index_t down = ceil_div(rows, height), across = ceil_div(columns, width);
  const index_t grain = max(1, kLeastTaskTerms / ((height + 8) * width * (depth + 8)));
  const ThreadRooms rooms(count * down * across > grain ? threads : 1, room_for(width, chunk));
  parallel_for(count * down * across, grain, [&](index_t task, index_t end) {
    index_t out_columns[kMostTileColumns];
    for (; task < end; ++task) {
      const TileCorner at{task / (down * across), task / across % down * height,
                          task % across * width};
      ProductTile tile{.rows = min(height, rows - at.row),
                       .columns = min(width, columns - at.column),
                       .depth = depth,
                       .chunk = chunk,
                       .out_columns = out_columns,
                       .room = rooms.own()};
      describe(tile, at, out_columns);
      kernels().multiply(tile);
    }
  });
}

// The offsets in a channel of some columns' pixels, in samples that are `sample` elements apart.
void locate_pixels(index_t* offsets, const Windows& to, index_t sample, index_t first,
                   index_t count) {
  const auto& [deep, down, across] = to.axes;
  for (index_t line = first / across.positions, x = first % across.positions; count > 0;
       ++line, x = 0) {
    const index_t slab = line / down.positions;
    const index_t row =
        deep.at(slab % deep.positions, 0) * down.size + down.at(line % down.positions, 0);
    const index_t start = slab / deep.positions * sample + row * across.size;
    for (; x < across.positions && count > 0; ++x, --count) *offsets++ = start + across.at(x, 0);
  }
}

}  // namespace

bool multiply_floats(const Array& out, const MatrixOperand& a, const MatrixOperand& b) {
  index_t rows = out.shape()[1], columns = out.shape()[2];
  const index_t depth = a.matrix.shape()[a.transposed ? 1 : 2];
  if (out.dtype() != DType::float32 || depth > kDeepestInFloat) return false;
  FloatMatrix left{a.matrix.data<float>(), depth, 1}, right{b.matrix.data<float>(), columns, 1};
  if (a.transposed) left = {left.data, 1, rows};
  if (b.transposed) right = {right.data, 1, depth};
  FloatMatrix result{nullptr, columns, 1};
  float* const target = out.writable<float>();
  // The transposed product, where that spares packing the large factor or fills more lanes.
  if ((b.transposed && rows <= 32 && rows < columns) ||
      (a.transposed && columns < 8 && columns < rows)) {
    std::swap(left, right);
    std::swap(rows, columns);
    for (FloatMatrix* matrix : {&left, &right, &result}) std::swap(matrix->down, matrix->across);
  }
  const bool by_dots = columns <= 4 && depth >= 16 && left.across == 1 && right.down == 1;
  multiply_tiles(out.shape()[0], rows, columns, depth,
                 [&](ProductTile& tile, TileCorner at, index_t* out_columns) {
                   tile.left = left, tile.right = right, tile.by_dots = by_dots;
                   tile.left.data += at.matrix * rows * depth + at.row * left.down;
                   tile.right.data += at.matrix * depth * columns + at.column * right.across;
                   tile.out = target + at.matrix * rows * columns + at.row * result.down;
                   tile.out_down = result.down;
                   for (index_t j = 0; j < tile.columns; ++j)
                     out_columns[j] = (at.column + j) * result.across;
                 });
  return true;
}

bool multiply_patches(const Array& out, const ConvolutionJob& job) {
  const Shape& shape = job.matrices.shape();
  const index_t groups = shape[0], filters = shape[1], depth = shape[2], plane = job.to.size();
  if (depth > kDeepestInFloat) return false;
  const auto* matrices = job.matrices.data<float>();
  const float* const bias = job.bias ? job.bias.data<float>() : nullptr;
  auto* const target = const_cast<float*>(out.data<float>());
  multiply_tiles(groups, filters, out.shape()[0] * job.from.positions(), depth,
                 [&](ProductTile& tile, TileCorner at, index_t* out_columns) {
                   const index_t filter = at.matrix * filters + at.row;
                   tile.left = {matrices + filter * depth, depth, 1};
                   tile.patches = patches_of(job.images, job.from, at.matrix * depth, at.column);
                   tile.out = target + filter * plane;
                   tile.out_down = plane;
                   tile.bias = bias ? bias + filter : nullptr;
                   locate_pixels(out_columns, job.to, groups * filters * plane, at.column,
                                 tile.columns);
                 });
  return true;
}

}  // namespace widend::cpu
