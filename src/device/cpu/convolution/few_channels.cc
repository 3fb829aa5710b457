// So few channels would leave a product's registers empty. Its rows are therefore the channels'
// taps, and each column is then added to the window that it came from.
#include "device/cpu/convolution/few_channels.h"

#include "device/cpu/map.h"
#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

// Adds the columns of some neighbouring positions in one row to the rows [top, bottom) of a sample.
struct AddWindows {
  [[gnu::always_inline]] static void run(float* sample, const Images* images,
                                         const Windows* windows, const float* columns, index_t y,
                                         index_t x, index_t count, index_t top, index_t bottom) {
    const WindowAxis down = windows->axes[1], across = windows->axes[2];
    for (index_t j = 0; j < across.taps; ++j) {
      const index_t left = across.at(x, j), step = across.step;
      const index_t first = ceil_div(max(-left, 0), step);
      const index_t last = min(count, ceil_div(max(across.size - left, 0), step));
      for (index_t c = 0; c < images->channels; ++c) {
        for (index_t i = 0; i < down.taps; ++i) {
          const index_t row = down.at(y, i);
          if (row < top || row >= bottom) continue;
          float* __restrict to = sample + (c * down.size + row) * across.size;
          const float* __restrict from =
              columns + ((c * down.taps + i) * across.taps + j) * kMostTileColumns;
          if (step == 1) {
            for (index_t k = first; k < last; ++k) to[left + k] += from[k];
          } else {
            for (index_t k = first; k < last; ++k) to[left + k * step] += from[k];
          }
        }
      }
    }
  }
};

}  // namespace

bool has_few_channels(const Filters& filters, const Windows& windows) {
  return is_planar(windows) && filters.groups == 1 && filters.channels < kTileRowStep &&
         filters.taps > 1 && filters.taps <= kMostPixelTaps && filters.filters >= 8 &&
         filters.filters <= 4096;
}

void spread_windows(const Images& images, const Images& features, const Windows& windows,
                    const Filters& filters, const float* bias) {
  const WindowAxis &down = windows.axes[1], &across = windows.axes[2];
  const index_t rows = filters.channels * filters.taps, depth = filters.filters;
  const index_t height = even_part(down.size, max(32, 8 * down.span()), 1);
  const index_t bands = ceil_div(down.size, height), chunk = even_part(depth, 288, 1);
  const Array by_row = scratch({rows, depth}, DType::float32);
  kernels().transpose(by_row.writable(), depth, reinterpret_cast<const std::byte*>(filters.data),
                      rows, depth, rows, sizeof(float));
  const ThreadRooms rooms(thread_count(),
                          rows * kMostTileColumns + room_for(kMostTileColumns, chunk));
  parallel_for(images.samples * bands, 1, [&](index_t task, index_t) {
    const index_t top = task % bands * height, bottom = min(down.size, top + height);
    float* const sample = images.data + task / bands * images.channels * windows.size();
    for (index_t c = 0; c < images.channels; ++c) {
      std::fill_n(sample + (c * down.size + top) * across.size, (bottom - top) * across.size,
                  bias ? bias[c] : 0);
    }
    const auto reaching = [&](index_t row) {
      return min(down.positions, ceil_div(max(row - down.offset, 0), down.step)) * across.positions;
    };
    index_t out_columns[kMostTileColumns];
    for (index_t j = 0; j < kMostTileColumns; ++j) out_columns[j] = j;
    float* const columns = rooms.own();
    const float* const source = features.data + task / bands * depth * windows.positions();
    for (index_t first = reaching(top - down.span() + 1), end = reaching(bottom); first < end;
         first += kMostTileColumns) {
      const index_t last = min(end, first + kMostTileColumns);
      kernels().multiply({.rows = rows,
                          .columns = last - first,
                          .depth = depth,
                          .chunk = chunk,
                          .left = {by_row.data<float>(), depth, 1},
                          .right = {source + first, windows.positions(), 1},
                          .out = columns,
                          .out_down = kMostTileColumns,
                          .out_columns = out_columns,
                          .room = columns + rows * kMostTileColumns});
      for (index_t at = first, count; at < last; at += count) {
        const index_t x = at % across.positions;
        count = min(last - at, across.positions - x);
        compiled<AddWindows>()(sample, &images, &windows, columns + at - first,
                               at / across.positions, x, count, top, bottom);
      }
      allow_interrupt();
    }
  });
}

}  // namespace widend::cpu
