#include "device/cpu/convolution/winograd.h"

#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

constexpr index_t kWidestImage = 4096, kMostWeights = 1 << 24;
constexpr index_t kBlockChannels = 64;

// The larger tiles' filters take four times the weights' memory, which a graph would keep.
constexpr index_t kMostKeptPairs = 1 << 17;

// The rows of tiles of all samples, which are transformed a chunk at a time.
class TileRows {
 public:
  TileRows(const Images& features, const Windows& windows, index_t side, index_t chunk_tiles)
      : side(side),
        across(ceil_div(features.width, side)),
        down(ceil_div(features.height, side)),
        count(features.samples * down),
        chunk(even_part(count, max(1, chunk_tiles / across), 1)),
        windows_(windows),
        rooms_(thread_count(), (side + 2) * (across * side + 2) * kBlockChannels + kMostLanes) {}

  // Room for the transforms of a chunk. Their planes must not all fall in the same cache sets.
  TileRow make_room(Array& memory, index_t channels) const {
    const index_t stride = round_up(channels, convolution_kernels().lanes);
    const index_t plane = round_up(chunk * across * stride, 32) + 16;
    memory = scratch({side + 2, side + 2, plane}, DType::float32);
    return {side, memory.writable<float>(), plane, stride};
  }

  // Calls body(transforms, band, room) on the blocks of the chunk from row `first`, and returns
  // whether it always returned true. A band has the rows of its tiles' results.
  bool for_each(index_t first, const TileRow& transforms, index_t channels,
                FunctionRef<bool(const TileRow&, Band, float*)> body) const {
    const index_t block = even_part(channels, kBlockChannels, kMostLanes);
    const index_t blocks = ceil_div(channels, block);
    std::atomic<bool> holds = true;
    parallel_for(rows_from(first) * blocks, ceil_div(8, across), [&](index_t i, index_t last) {
      for (; i < last; ++i) {
        const index_t row = first + i / blocks, channel = i % blocks * block;
        TileRow own = transforms;
        own.data += i / blocks * across * own.stride;
        const Band band{row / down, channel, min(block, channels - channel), row % down * side,
                        side};
        if (!body(own, band, rooms_.own())) holds = false;
      }
    });
    return holds;
  }

  bool transform_images(index_t first, const TileRow& to, const Images& images) const {
    return for_each(first, to, images.channels, [&](const TileRow& own, Band band, float* room) {
      band.row += windows_.axes[1].offset;
      band.rows += 2;
      return convolution_kernels().transform_images(own, images, band, windows_.axes[2].offset,
                                                    across, room);
    });
  }

  index_t rows_from(index_t first) const { return min(chunk, count - first); }

  const index_t side, across, down, count, chunk;

 private:
  const Windows& windows_;
  const ThreadRooms rooms_;
};

// For each element of the transforms, sums (+)= features^T x images.
void correlate_transforms(const TileRow& sums, const TileRow& features, const TileRow& images,
                          index_t filters, index_t tiles, bool accumulates) {
  const index_t height = even_part(filters, 264, kTileRowStep);
  const index_t width = even_part(images.stride, kMostTileColumns, kTileColumnStep);
  const index_t across = ceil_div(images.stride, width), each = ceil_div(filters, height) * across;
  const index_t chunk = even_part(tiles, 288, 1);
  const ThreadRooms rooms(thread_count(), room_for(width, chunk));
  parallel_for((sums.side + 2) * (sums.side + 2) * each, 1, [&](index_t task, index_t) {
    const index_t p = task / each, row = task % each / across * height;
    const index_t column = task % across * width;
    index_t out_columns[kMostTileColumns];
    for (index_t j = 0; j < width; ++j) out_columns[j] = column + j;
    kernels().multiply({.rows = min(height, filters - row),
                        .columns = min(width, images.stride - column),
                        .depth = tiles,
                        .chunk = chunk,
                        .left = {features.data + p * features.plane + row, 1, features.stride},
                        .right = {images.data + p * images.plane + column, images.stride, 1},
                        .out = sums.data + p * sums.plane + row * sums.stride,
                        .out_down = sums.stride,
                        .out_columns = out_columns,
                        .accumulates = accumulates,
                        .room = rooms.own()});
  });
}

}  // namespace

// Times are estimates for AVX2, in cycles for each pair of a channel and a filter.
index_t winograd_side(const Filters& filters, const Windows& windows, index_t samples,
                      bool is_reused) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.step == 1 && axis.tap_step == 1;
  };
  const auto& [deep, down, across] = windows.axes;
  if (!is_planar(windows) || !suits(down) || !suits(across) || filters.groups != 1 ||
      min(filters.filters, filters.channels) < 16 || across.positions > kWidestImage ||
      filters.filters * filters.channels > kMostWeights / 9 ||
      9 * filters.channels > kDeepestInFloat) {
    return 0;
  }
  const auto real = [](index_t n) { return static_cast<double>(n); };
  const double transforming = 0.9 * (1 / real(filters.channels) + 1 / real(filters.filters));
  double least = 9 * (real(samples * windows.positions()) / 14 + (is_reused ? 0.5 : 0.3));
  index_t best = 0;
  for (const index_t side : {2, 4}) {
    if (side == 4 && is_reused && filters.filters * filters.channels > kMostKeptPairs) break;
    // The check of the larger tiles cannot see a window that is mostly padding.
    if (side == 4 && min(down.offset, across.offset) < -1) break;
    const double tiles =
        real(samples * ceil_div(down.positions, side) * ceil_div(across.positions, side));
    const double time =
        real((side + 2) * (side + 2)) * (tiles * (1 / 14.0 + transforming) + (is_reused ? 0.6 : 2));
    if (time < 0.9 * least) least = time, best = side;
  }
  return best;
}

bool convolve_tiles(const Images& out, const Images& images, const Windows& windows,
                    const PackedFilters& filters, index_t side, const Epilogue& epilogue) {
  // A chunk's transforms stay in the last cache, and must repay reading the filters' from there.
  const index_t tiles = std::clamp<index_t>(min(images.channels, out.channels), 100, 200);
  const TileRows rows(out, windows, side, tiles * ceil_div(thread_count(), 4));
  Array memory[2];
  const TileRow from = rows.make_room(memory[0], images.channels);
  const TileRow to = rows.make_room(memory[1], out.channels);
  for (index_t first = 0; first < rows.count; first += rows.chunk) {
    if (!rows.transform_images(first, from, images)) return false;
    filters.multiply_transforms(to, from, rows.rows_from(first) * rows.across);
    const auto restore = [&](const TileRow& own, Band band, float* room) {
      band.rows = min(side, out.height - band.row);
      return convolution_kernels().restore_features(out, band, own, epilogue, room);
    };
    if (!rows.for_each(first, to, out.channels, restore)) return false;
  }
  return true;
}

// A run of a few thousand tiles is added in float32, and the runs in float64.
bool correlate_tiles(const Array& weights, const Images& images, const Images& features,
                     const Windows& windows, index_t side) {
  const TileRows rows(features, windows, side, 288);
  const index_t filters = features.channels, channels = images.channels, run = 16 * rows.chunk;
  Array memory[2];
  const TileRow right = rows.make_room(memory[0], channels);
  const TileRow left = rows.make_room(memory[1], filters);
  const index_t plane = round_up(filters * right.stride, 32) + 16;
  const Array transforms = scratch({side + 2, side + 2, plane}, DType::float32);
  const TileRow sums{side, transforms.writable<float>(), plane, right.stride};
  std::vector<double> total(rows.count > run ? weights.size() : 0);
  float* const target = weights.writable<float>();
  std::atomic<bool> holds = true;
  for (index_t start = 0; start < rows.count && holds; start += run) {
    for (index_t first = start; first < min(rows.count, start + run); first += rows.chunk) {
      if (!rows.transform_images(first, right, images)) return false;
      rows.for_each(first, left, filters, [&](const TileRow& own, Band band, float* room) {
        return convolution_kernels().transform_features(own, features, band, room), true;
      });
      correlate_transforms(sums, left, right, filters, rows.rows_from(first) * rows.across,
                           first > start);
    }
    parallel_for(filters, grain_for(256 * channels), [&](index_t first, index_t last) {
      for (index_t filter = first; filter < last; ++filter) {
        TileRow own = sums;
        own.data += filter * own.stride;
        if (!convolution_kernels().restore_filter(target + filter * channels * 9, own, channels))
          holds = false;
      }
      for (index_t i = first * channels * 9; !total.empty() && i < last * channels * 9; ++i)
        target[i] = static_cast<float>(total[i] += target[i]);
    });
  }
  return holds;
}

}  // namespace widend::cpu
