// Convolution with the channels last: six windows, read where they lie, times a panel of filters.
#include "device/cpu/convolution/kernels/bands.h"
#include "device/cpu/products.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// A window is some contiguous runs of one length: its pixels, or its rows.
struct WindowRuns {
  index_t count, length;
  const float* starts[kMostPixelTaps][kTileRowStep];
};

// Memory that is asked for bit by bit, while the multiplications hide the wait.
struct Lookahead {
  const std::byte* at;
  index_t step;
};

template <index_t kRows, index_t kVectors>
[[gnu::noinline]] void multiply_runs(const PixelTile& tile, const WindowRuns& runs,
                                     index_t position, index_t first, index_t last,
                                     Lookahead& lookahead) {
  const index_t length = runs.length, stride = tile.out_stride, step = lookahead.step;
  const float* panel = tile.panels + first * runs.count * length;
  const std::byte* ahead = lookahead.at;
  for (index_t filter = first; filter < last; filter += kPanel) {
    const index_t at = position * stride + filter, filters = last - filter;
    const float* const residual = tile.epilogue.residual;
    WIDEND_UNROLL
    for (index_t i = 0; i < kRows; ++i) {
      prefetch(reinterpret_cast<const std::byte*>(tile.out + at + i * stride));
      if (residual) prefetch(reinterpret_cast<const std::byte*>(residual + at + i * stride));
    }
    Floats sums[kRows][kVectors] = {};
    for (index_t run = 0; run < runs.count; ++run) {
      const float* rows[kRows];
      WIDEND_UNROLL
      for (index_t i = 0; i < kRows; ++i) rows[i] = runs.starts[run][i];
      const auto add = [&](index_t k) __attribute__((always_inline)) {
        Floats right[kVectors];
        WIDEND_UNROLL
        for (index_t v = 0; v < kVectors; ++v) right[v] = load<Floats>(panel + v * kFloatLanes);
        panel += kPanel;
        WIDEND_UNROLL
        for (index_t i = 0; i < kRows; ++i) {
          const Floats factor = in_every_lane(rows[i][k]);
          WIDEND_UNROLL
          for (index_t v = 0; v < kVectors; ++v)
            sums[i][v] = multiply_add(factor, right[v], sums[i][v]);
        }
      };
      if (length % 2 == 1) add(0);
      WIDEND_KEEP_LOOP
      for (index_t k = length % 2; k < length; k += 2, ahead += step) {
        prefetch(ahead);
        add(k), add(k + 1);
      }
    }
    const Floats low = in_every_lane(tile.epilogue.low), high = in_every_lane(tile.epilogue.high);
    const float* const bias = tile.epilogue.bias;
    float* const out = tile.out + at;
    if (filters >= kVectors * kFloatLanes) [[likely]] {
      WIDEND_UNROLL
      for (index_t i = 0; i < kRows; ++i) {
        WIDEND_UNROLL
        for (index_t v = 0; v < kVectors; ++v) {
          Floats sum = sums[i][v];
          if (bias) sum += load<Floats>(bias + filter + v * kFloatLanes);
          if (residual) sum += load<Floats>(residual + at + i * stride + v * kFloatLanes);
          store(out + i * stride + v * kFloatLanes, clamped(sum, low, high));
        }
      }
      continue;
    }
    Floats spilled[kRows * kVectors];
    WIDEND_UNROLL
    for (index_t i = 0; i < kRows; ++i) {
      WIDEND_UNROLL
      for (index_t v = 0; v < kVectors; ++v) spilled[i * kVectors + v] = sums[i][v];
    }
    Epilogue own = tile.epilogue;
    if (bias) own.bias += filter;
    if (residual) own.residual += at;
    write_band({out, 1, stride, 1, kRows, true}, {0, 0, filters, 0, 1}, spilled, kRows, own);
  }
  lookahead.at = ahead;
}

// Finds the runs of one window after another.
class WindowWalk {
 public:
  WIDEND_INLINE explicit WindowWalk(const PixelTile& tile)
      : tile_(tile),
        x_(tile.first % tile.across.positions),
        y_(tile.first / tile.across.positions % tile.down.positions),
        sample_(tile.first / tile.across.positions / tile.down.positions) {
    const bool joins =
        tile.channels < 32 && tile.across.tap_step == 1 && tile.pixel_stride == tile.channels;
    taps_in_run_ = joins ? tile.across.taps : 1;
    runs.count = tile.down.taps * tile.across.taps / taps_in_run_;
    runs.length = taps_in_run_ * tile.channels;
  }

  WIDEND_INLINE void next(index_t row) {
    const WindowAxis down = tile_.down, across = tile_.across;
    index_t run = 0;
    for (index_t i = 0; i < down.taps; ++i) {
      const index_t y = down.at(y_, i), line = (sample_ * down.size + y) * across.size;
      for (index_t j = 0; j < across.taps; j += taps_in_run_, ++run) {
        const index_t x = across.at(x_, j), end = x + taps_in_run_;
        const float*& start = runs.starts[run][row];
        if (!down.holds(y) || end <= 0 || x >= across.size) {
          start = tile_.zeros;
        } else if (x >= 0 && end <= across.size) {
          start = tile_.images + (line + x) * tile_.pixel_stride;
        } else {
          float* const copy = tile_.room + (row * runs.count + run) * runs.length;
          const index_t low = max(x, 0), high = min(end, across.size), each = tile_.channels;
          __builtin_memset(copy, 0, runs.length * sizeof(float));
          __builtin_memcpy(copy + (low - x) * each, tile_.images + (line + low) * each,
                           (high - low) * each * sizeof(float));
          start = copy;
        }
      }
    }
    if (++x_ < across.positions) return;
    x_ = 0;
    if (++y_ == down.positions) y_ = 0, ++sample_;
  }

  WindowRuns runs;

 private:
  const PixelTile& tile_;
  index_t x_, y_, sample_, taps_in_run_;
};

}  // namespace

void multiply_pixels(const PixelTile& tile) {
  WindowWalk walk(tile);
  const bool is_pointwise = tile.down.is_each_pixel() && tile.across.is_each_pixel();
  const index_t whole = tile.filters - tile.filters % kPanel;
  const index_t depth = walk.runs.count * walk.runs.length;
  const index_t turns = ceil_div(tile.last - tile.first, kTileRowStep);
  Lookahead lookahead{
      reinterpret_cast<const std::byte*>(tile.panels + round_up(tile.filters, kPanel) * depth),
      tile.fetches_next ? min(kLine, ceil_div(2 * kPanel * sizeof(float), turns)) : 0};
  for (index_t position = tile.first; position < tile.last; position += kTileRowStep) {
    const index_t rows = min(kTileRowStep, tile.last - position);
    for (index_t i = 0; i < rows; ++i) {
      if (!is_pointwise) {
        walk.next(i);
        continue;
      }
      walk.runs.starts[0][i] = tile.images + (position + i) * tile.pixel_stride;
      const float* const coming = walk.runs.starts[0][i] + kTileRowStep * tile.pixel_stride;
      prefetch_row(reinterpret_cast<const std::byte*>(coming), depth * 4, 4 * kLine);
    }
    with_count<kTileRowStep>(rows, [&]<index_t kRows>() {
      if (whole > 0)
        multiply_runs<kRows, kPanelVectors>(tile, walk.runs, position, 0, whole, lookahead);
      if (whole == tile.filters) return;
      with_count<kPanelVectors>(ceil_div(tile.filters - whole, kFloatLanes),
                                [&]<index_t kVectors>() {
                                  multiply_runs<kRows, kVectors>(tile, walk.runs, position, whole,
                                                                 tile.filters, lookahead);
                                });
    });
  }
}

}  // namespace widend::cpu::WIDEND_ISA
