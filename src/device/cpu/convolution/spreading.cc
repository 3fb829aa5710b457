// A product has a row for each channel and tap, and its columns are then added to the windows that
// they came from. That fills the registers with few channels, and with a stride it reads the
// features once, where a convolution for each offset would unfold them for every tap.
#include "device/cpu/convolution/spreading.h"

#include "device/cpu/map.h"
#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

// The product's columns [first, last), for the rows [top, bottom) of some neighbouring channels.
struct Columns {
  const float* data;
  index_t first, last, channels, top, bottom;
};

struct AddWindows {
  // Adds terms [first, last) to every `step`th pixel of a row, where term 0 is for pixel `left`.
  WIDEND_INLINE static void add(float* __restrict row, index_t left, index_t step,
                                const float* __restrict terms, index_t first, index_t last) {
    for (index_t k = first; k < last; ++k) row[left + k * step] += terms[k];
  }

  [[gnu::always_inline]] static void run(float* planes, const Windows* windows, Columns columns) {
    static constexpr float kZeros[kMostTileColumns] = {};
    const WindowAxis down = windows->axes[1], across = windows->axes[2];
    const index_t step = across.step, width = across.positions;
    const index_t first_line = columns.first / width, last_line = ceil_div(columns.last, width);
    // With a stride of 2, two neighbouring taps fill a run of pixels between them.
    const bool in_pairs = step == 2 && across.tap_step == 1;
    const auto reaching = [&](index_t pixel) { return ceil_div(max(pixel, 0), step); };
    for (index_t c = 0; c < columns.channels; ++c) {
      for (index_t j = 0; j < across.taps; j += in_pairs ? 2 : 1) {
        // The positions whose tap is inside the image, and those whose next tap is.
        const index_t edge = across.at(0, j);
        const index_t low = reaching(-edge), high = reaching(across.size - edge);
        const index_t next_low = reaching(-edge - 1), next_high = reaching(across.size - edge - 1);
        for (index_t i = 0; i < down.taps; ++i) {
          for (index_t y = first_line; y < last_line; ++y) {
            if (down.at(y, i) < columns.top || down.at(y, i) >= columns.bottom) continue;
            float* __restrict row = planes + (c * down.size + down.at(y, i)) * across.size;
            const index_t x = max(columns.first - y * width, 0), left = across.at(x, j);
            const index_t count = min(columns.last - y * width, width) - x;
            const index_t first = max(low - x, 0), last = min(high - x, count);
            const float* __restrict terms =
                columns.data + ((c * down.taps + i) * across.taps + j) * kMostTileColumns +
                (y * width + x - columns.first);
            if (!in_pairs) {
              step == 1 ? add(row, left, 1, terms, first, last)
                        : add(row, left, step, terms, first, last);
              continue;
            }
            const float* __restrict next = j + 1 < across.taps ? terms + kMostTileColumns : kZeros;
            const index_t next_first = max(next_low - x, 0), next_last = min(next_high - x, count);
            if (next_first < min(first, next_last)) row[0] += next[next_first];
            WIDEND_INDEPENDENT_ITERATIONS
            for (index_t k = first; k < next_last; ++k)
              row[left + 2 * k] += terms[k], row[left + 2 * k + 1] += next[k];
            if (max(first, next_last) < last) row[across.size - 1] += terms[last - 1];
          }
        }
      }
    }
  }
};

}  // namespace

bool suits_spreading(const Filters& filters, const Windows& windows, index_t samples) {
  // A task takes whole rows of one sample, and all the filters are transposed first.
  const WindowAxis& across = windows.axes[2];
  const bool is_strided = across.step > 1 && across.positions <= 1024 &&
                          windows.positions() >= 128 &&
                          samples * windows.positions() >= 2 * filters.filters;
  return is_planar(windows) && filters.groups == 1 &&
         (filters.channels < kTileRowStep || is_strided) && filters.taps > 1 &&
         filters.taps <= kMostPixelTaps && filters.filters >= 8 && filters.filters <= 4096;
}

void spread_windows(const Images& images, const Images& features, const Windows& windows,
                    const Filters& filters, const float* bias) {
  const WindowAxis &down = windows.axes[1], &across = windows.axes[2];
  const index_t all_rows = filters.channels * filters.taps, depth = filters.filters;
  const index_t height = even_part(down.size, max(64, 8 * down.span()), 1);
  const index_t bands = ceil_div(down.size, height);
  // The channels that a task takes, which do not change the order of any sum.
  const index_t share = filters.channels / ceil_div(thread_count(), images.samples * bands);
  const index_t block =
      even_part(filters.channels, max(kTileRowStep, min(share, 192 / filters.taps)), 1);
  const index_t blocks = ceil_div(filters.channels, block);
  const index_t chunk = even_part(depth, 288, 1),
                columns_size = block * filters.taps * kMostTileColumns;
  const Array by_row = scratch({all_rows, depth}, DType::float32);
  kernels().transpose(by_row.writable(), depth, reinterpret_cast<const std::byte*>(filters.data),
                      all_rows, depth, all_rows, sizeof(float));
  const ThreadRooms rooms(thread_count(), columns_size + room_for(kMostTileColumns, chunk));
  parallel_for(images.samples * bands * blocks, 1, [&](index_t task, index_t) {
    const index_t n = task / blocks / bands, channel = task % blocks * block;
    const index_t channels = min(block, filters.channels - channel);
    const index_t top = task / blocks % bands * height, bottom = min(down.size, top + height);
    float* const planes = images.data + (n * images.channels + channel) * windows.size();
    for (index_t c = 0; c < channels; ++c) {
      std::fill_n(planes + (c * down.size + top) * across.size, (bottom - top) * across.size,
                  bias ? bias[channel + c] : 0);
    }
    const auto reaching = [&](index_t row) {
      return min(down.positions, ceil_div(max(row - down.offset, 0), down.step)) * across.positions;
    };
    index_t out_columns[kMostTileColumns];
    for (index_t j = 0; j < kMostTileColumns; ++j) out_columns[j] = j;
    float* const columns = rooms.own();
    const float* const source = features.data + n * depth * windows.positions();
    for (index_t first = reaching(top - down.span() + 1), end = reaching(bottom); first < end;
         first += kMostTileColumns) {
      const index_t last = min(end, first + kMostTileColumns);
      kernels().multiply({.rows = channels * filters.taps,
                          .columns = last - first,
                          .depth = depth,
                          .chunk = chunk,
                          .left = {by_row.data<float>() + channel * filters.taps * depth, depth, 1},
                          .right = {source + first, windows.positions(), 1},
                          .out = columns,
                          .out_down = kMostTileColumns,
                          .out_columns = out_columns,
                          .room = columns + columns_size});
      compiled<AddWindows>()(planes, &windows, {columns, first, last, channels, top, bottom});
      allow_interrupt();
    }
  });
}

}  // namespace widend::cpu
