// The weights' gradient is a product of the features and the windows, whose depth is the positions.
#include "device/cpu/convolution/weight_gradient.h"

#include "device/cpu/convolution/images.h"
#include "device/cpu/prefetch.h"
#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

constexpr index_t kMostIndexedRows = 288;

// The positions of all samples, in chunks. One that stays within a sample is contiguous.
struct Chunks {
  index_t plane, count;
  bool in_samples = plane >= 128;
  index_t length = even_part(in_samples ? plane : count, kMostTileColumns, kTileColumnStep);

  const float* in_place(const Array& array, index_t channel, index_t first) const {
    return array.data<float>() + (first / plane * array.shape()[1] + channel) * plane +
           first % plane;
  }
};

// A tile takes the positions in parts, which depend on the shapes alone, and adds a few thousand at
// a time in float32 and those sums in float64. `multiply` gives it the factors of the chunk from
// `first` on, for which it has `room_size` floats, and multiplies them.
void sum_positions(
    const Array& out, const Chunks& chunks, index_t height, index_t width, index_t room_size,
    FunctionRef<void(ProductTile&, TileCorner, index_t first, float* room)> multiply) {
  const index_t rows = out.shape()[1], columns = out.shape()[2];
  const index_t depth = chunks.count, plane = chunks.plane, chunk = chunks.length, run = 16 * chunk;
  const index_t down = ceil_div(rows, height), across = ceil_div(columns, width);
  const index_t tiles = out.shape()[0] * down * across;
  const index_t part = even_part(depth, max(4 * chunk, depth / ceil_div(32, tiles)),
                                 chunks.in_samples && plane < 4 * chunk ? plane : chunk);
  const index_t parts = ceil_div(depth, part);
  const bool is_wide = parts > 1 || depth > run;
  const Array sums = is_wide ? scratch({1, parts, out.size()}, DType::float64) : out;
  std::byte* const target = sums.writable();
  const ThreadRooms rooms(thread_count(), height * width + room_for(width, chunk) + room_size);
  const index_t grain = max(1, kLeastTaskTerms / (height * width * part));
  parallel_for(parts * tiles, grain, [&](index_t task, index_t last_task) {
    index_t out_columns[kMostTileColumns];
    for (index_t j = 0; j < width; ++j) out_columns[j] = j;
    float* const partial = rooms.own();
    for (; task < last_task; ++task) {
      const TileCorner at{task % tiles / (down * across), task / across % down * height,
                          task % across * width};
      const index_t first = task / tiles * part, end = min(depth, first + part);
      const index_t corner =
          task / tiles * out.size() + (at.matrix * rows + at.row) * columns + at.column;
      ProductTile tile{.rows = min(height, rows - at.row),
                       .columns = min(width, columns - at.column),
                       .out = is_wide ? partial : reinterpret_cast<float*>(target) + corner,
                       .out_down = is_wide ? width : columns,
                       .out_columns = out_columns,
                       .room = partial + height * width};
      for (index_t start = first, stop; start < end; start = stop) {
        for (stop = start; stop < min(end, start + run); stop += tile.depth) {
          tile.depth = tile.chunk =
              min(min(chunk, end - stop), chunks.in_samples ? plane - stop % plane : chunk);
          tile.accumulates = stop > start;
          multiply(tile, at, stop, tile.room + room_for(width, chunk));
        }
        for (index_t i = 0; is_wide && i < tile.rows; ++i) {
          double* const total = reinterpret_cast<double*>(target) + corner + i * columns;
          for (index_t j = 0; j < tile.columns; ++j)
            total[j] = (start > first ? total[j] : 0) + partial[i * width + j];
        }
        allow_interrupt();
      }
    }
  });
  Device& device = device_of(sums);
  if (is_wide) parts > 1 ? device.sum(out, sums) : device.convert(out, sums);
}

// Vectors run along the taps, so the windows are unfolded, unless each is one pixel.
void correlate_unfolded(const Array& matrices, const Array& images, const Windows& windows,
                        const Array& features, const Chunks& chunks) {
  const index_t filters = matrices.shape()[1], taps = matrices.shape()[2];
  const index_t height = even_part(filters, 264, kTileRowStep);
  const index_t width = even_part(taps, 144, kTileColumnStep);
  const index_t pitch = chunks.length + kTileColumnStep;
  const bool is_pointwise = std::ranges::all_of(windows.axes, &WindowAxis::is_each_pixel);
  const Windows each_position = at_each_position(windows);
  const auto multiply = [&](ProductTile& tile, TileCorner at, index_t first, float* left) {
    const index_t filter = at.matrix * filters + at.row, tap = at.matrix * taps + at.column;
    float* const right = left + height * pitch;
    tile.left = {left, pitch, 1}, tile.right = {right, 1, pitch};
    if (chunks.in_samples) {
      tile.left = {chunks.in_place(features, filter, first), chunks.plane, 1};
    } else {
      kernels().unfold(left, pitch, patches_of(features, each_position, filter, first), tile.rows,
                       tile.depth);
    }
    if (chunks.in_samples && is_pointwise) {
      tile.right = {chunks.in_place(images, tap, first), 1, chunks.plane};
    } else {
      kernels().unfold(right, pitch, patches_of(images, windows, tap, first), tile.columns,
                       tile.depth);
    }
    kernels().multiply(tile);
  };
  sum_positions(matrices, chunks, height, width, (height + width) * pitch, multiply);
}

// From the first tap of a window to the last tap of the `count`th.
index_t reach(const WindowAxis& axis, index_t count) {
  return (count - 1) * axis.step + axis.span();
}

// Copies `rows` rows of a plane from row `top` on, as far across as the windows reach.
void copy_padded(float* to, const float* plane, const WindowAxis& down, const WindowAxis& across,
                 index_t top, index_t rows) {
  const index_t pitch = reach(across, across.positions);
  const index_t left = min(-across.offset, pitch), count = min(across.size, pitch - left);
  std::fill_n(to, rows * pitch, 0.f);
  for (index_t y = max(top, 0); y < min(top + rows, down.size); ++y) {
    const float* const row = plane + y * across.size;
    prefetch_row(reinterpret_cast<const std::byte*>(row + down.size * across.size), 4 * count,
                 16 * kLine);
    std::copy_n(row, count, to + (y - top) * pitch + left);
  }
}

// Vectors run along the filters, and the windows are read in the image, or in a padded copy of some
// of its rows. It declines where that copy would be larger than the unfolded windows.
bool correlate_indexed(const Array& matrices, const Array& images, const Windows& windows,
                       const Array& features, const Chunks& chunks) {
  const WindowAxis &down = windows.axes[1], &across = windows.axes[2];
  const index_t groups = matrices.shape()[0], filters = matrices.shape()[1];
  const index_t rows = matrices.shape()[2], taps = windows.taps();
  if (!is_planar(windows) || across.offset > 0 || !chunks.in_samples || chunks.count < 512 ||
      filters < kMostLanes || (down.is_each_pixel() && across.is_each_pixel())) {
    return false;
  }
  const bool is_padded = overhangs(down) || overhangs(across);
  const index_t pitch = is_padded ? reach(across, across.positions) : across.size;
  const index_t most_rows =
      reach(down, min(down.positions, ceil_div(chunks.length, across.positions) + 1));
  if (is_padded && (taps > kMostIndexedRows || most_rows > 2 * chunks.length * taps / pitch))
    return false;
  const index_t plane = is_padded ? most_rows * pitch : windows.size();
  const index_t height = even_part(rows, kMostIndexedRows, kTileRowStep);
  const auto multiply = [&](ProductTile& tile, TileCorner at, index_t first, float* room) {
    const index_t channel = at.row / taps, position = first % chunks.plane;
    const index_t line = position / across.positions, top = down.at(line, 0);
    const float* const source =
        images.data<float>() +
        ((first / chunks.plane * groups + at.matrix) * (rows / taps) + channel) * windows.size();
    const index_t lines = ceil_div(position + tile.depth, across.positions) - line;
    for (index_t c = 0; is_padded && (channel + c) * taps < at.row + tile.rows; ++c)
      copy_padded(room + c * plane, source + c * windows.size(), down, across, top,
                  reach(down, lines));
    index_t of_taps[kMostIndexedRows], of_positions[kMostTileColumns];
    for (index_t i = 0, c = 0, y = at.row % taps / across.taps, x = at.row % across.taps;
         i < tile.rows; ++i) {
      of_taps[i] = c * plane + y * down.tap_step * pitch + x * across.tap_step;
      if (++x == across.taps && (x = 0, ++y == down.taps)) y = 0, ++c;
    }
    for (index_t k = 0, y = 0, x = position % across.positions; k < tile.depth; ++k) {
      of_positions[k] = y * down.step * pitch + x * across.step;
      if (++x == across.positions) x = 0, ++y;
    }
    tile.indexed = {is_padded ? room : source + top * pitch + across.offset, of_taps, of_positions};
    tile.right = {chunks.in_place(features, at.matrix * filters + at.column, first), 1,
                  chunks.plane};
    kernels().multiply(tile);
  };
  const Array by_tap = scratch({groups, rows, filters}, DType::float32);
  sum_positions(by_tap, chunks, height, even_part(filters, 128, kTileColumnStep),
                is_padded ? (height / taps + 2) * plane : 0, multiply);
  transpose_samples(matrices, by_tap, rows);
  return true;
}

}  // namespace

void correlate_directly(const Array& matrices, const Array& images, const Windows& windows,
                        const Array& features) {
  const Chunks chunks{windows.positions(), images.shape()[0] * windows.positions()};
  if (!correlate_indexed(matrices, images, windows, features, chunks))
    correlate_unfolded(matrices, images, windows, features, chunks);
}

}  // namespace widend::cpu
