// Cutting float32 products and convolutions into tiles, which threads share.
#include "device/cpu/products.h"

#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

constexpr index_t kTallestTile = 2048;

struct TileCorner {
  index_t matrix, row, column;
};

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

bool is_each_pixel(const Windows& windows) {
  return std::ranges::all_of(windows.axes, &WindowAxis::is_each_pixel);
}

Patches patches_of(const Array& images, const Windows& windows, index_t row, index_t column) {
  return {images.data<float>(), images.size(), &windows, images.shape()[1], row, column};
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

// The positions are the depth here. A tile of the result takes them in parts, which depend on the
// shapes alone, and adds a few thousand at a time in float32 and those sums in float64.
void correlate_patches(const Array& matrices, const Array& images, const Windows& windows,
                       const Array& features) {
  const Shape& shape = matrices.shape();
  const index_t groups = shape[0], filters = shape[1], taps = shape[2];
  const index_t depth = images.shape()[0] * windows.positions();
  // A chunk within one sample needs no copy of its features, nor of pixels that are whole windows.
  const index_t plane = windows.positions();
  const bool in_samples = plane >= 128, is_pointwise = is_each_pixel(windows);
  const index_t chunk = even_part(in_samples ? plane : depth, kMostTileColumns, kTileColumnStep);
  const index_t run = 16 * chunk, height = even_part(filters, 264, kTileRowStep);
  const index_t width = even_part(taps, 144, kTileColumnStep);
  const index_t down = ceil_div(filters, height), across = ceil_div(taps, width);
  const index_t tiles = groups * down * across;
  const index_t part = even_part(depth, max(4 * chunk, depth / ceil_div(32, tiles)),
                                 in_samples && plane < 4 * chunk ? plane : chunk);
  const index_t parts = ceil_div(depth, part), pitch = chunk + kTileColumnStep;
  const bool is_wide = parts > 1 || depth > run;
  const Array sums = is_wide ? scratch({1, parts, matrices.size()}, DType::float64) : matrices;
  std::byte* const target = sums.writable();
  const Windows each_position = at_each_position(windows);
  const ThreadRooms rooms(thread_count(),
                          (height + width) * pitch + height * width + room_for(width, chunk));
  const index_t grain = max(1, kLeastTaskTerms / (height * width * part));
  parallel_for(parts * tiles, grain, [&](index_t task, index_t last_task) {
    index_t out_columns[kMostTileColumns];
    for (index_t j = 0; j < width; ++j) out_columns[j] = j;
    float *const left = rooms.own(), *const right = left + height * pitch;
    float* const partial = right + width * pitch;
    for (; task < last_task; ++task) {
      const index_t group = task % tiles / (down * across), first = task / tiles * part;
      const index_t row = task / across % down * height, column = task % across * width;
      const index_t filter = group * filters + row, end = min(depth, first + part);
      const index_t corner = task / tiles * matrices.size() + filter * taps + column;
      ProductTile tile{.rows = min(height, filters - row),
                       .columns = min(width, taps - column),
                       .left = {left, pitch, 1},
                       .right = {right, 1, pitch},
                       .out = is_wide ? partial : reinterpret_cast<float*>(target) + corner,
                       .out_down = is_wide ? width : taps,
                       .out_columns = out_columns,
                       .room = partial + height * width};
      for (index_t start = first, stop; start < end; start = stop) {
        for (stop = start; stop < min(end, start + run); stop += tile.depth) {
          const index_t sample = stop / plane, position = stop % plane;
          tile.depth = tile.chunk =
              min(min(chunk, end - stop), in_samples ? plane - position : chunk);
          tile.accumulates = stop > start;
          const auto in_place = [&](const Array& array, index_t channel) {
            return array.data<float>() + (sample * array.shape()[1] + channel) * plane + position;
          };
          if (in_samples) {
            tile.left = {in_place(features, filter), plane, 1};
          } else {
            kernels().unfold(left, pitch, patches_of(features, each_position, filter, stop),
                             tile.rows, tile.depth);
          }
          if (in_samples && is_pointwise) {
            tile.right = {in_place(images, group * taps + column), 1, plane};
          } else {
            kernels().unfold(right, pitch, patches_of(images, windows, group * taps + column, stop),
                             tile.columns, tile.depth);
          }
          kernels().multiply(tile);
        }
        for (index_t i = 0; is_wide && i < tile.rows; ++i) {
          double* const total = reinterpret_cast<double*>(target) + corner + i * taps;
          for (index_t j = 0; j < tile.columns; ++j)
            total[j] = (start > first ? total[j] : 0) + partial[i * width + j];
        }
        allow_interrupt();
      }
    }
  });
  Device& device = device_of(sums);
  if (is_wide) parts > 1 ? device.sum(matrices, sums) : device.convert(matrices, sums);
}

}  // namespace widend::cpu
