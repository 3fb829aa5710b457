#include "device/cpu/convolution/sliding.h"

#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

// A band's copies stay in the fastest caches, unless its windows need more rows.
constexpr index_t kBandPixels = 1024, kMostBandPixels = 1 << 16;

// How each channel is cut into bands, whose number of rows depends on the shapes alone.
struct Bands {
  index_t pitch, rows, count, pixels;

  Bands(const WindowAxis& down, const WindowAxis& across, bool of_images) {
    pitch = max(across.size, across.at(across.positions - 1, across.taps - 1) + 1) -
            min(across.offset, 0);
    const index_t under = max(kBandPixels / pitch, 4 * (down.span() - 1));
    const index_t extent = of_images ? down.size : down.positions;
    rows = even_part(extent, max(1, of_images ? under : under / down.step), 1);
    count = ceil_div(extent, rows);
    pixels = pitch * ((of_images ? rows : rows * down.step) + 2 * (down.span() + down.step));
  }

  // For the pixels, the features, and the pixels' gradient.
  index_t room() const { return (3 * pixels + 1) * kMostLanes; }
};

}  // namespace

bool can_slide(const Windows& windows) {
  const auto is_modest = [](const WindowAxis& axis) {
    return axis.step <= 8 && axis.span() <= kBandPixels && axis.offset <= 0 &&
           axis.offset >= -kBandPixels;
  };
  const auto& [deep, down, across] = windows.axes;
  return is_planar(windows) && windows.taps() <= kMostSlidingTaps && is_modest(down) &&
         is_modest(across) && across.size <= kMostBandPixels &&
         Bands(down, across, false).pixels <= kMostBandPixels;
}

bool can_pool(const Windows& windows) {
  const auto holds_pixels = [](const WindowAxis& axis) {
    return axis.at(0, axis.taps - 1) >= 0 && axis.at(axis.positions - 1, 0) < axis.size;
  };
  return can_slide(windows) && std::ranges::all_of(windows.axes, holds_pixels);
}

Array by_tap(const Filters& filters) {
  const index_t taps = filters.taps, pitch = round_up(filters.groups, kMostLanes);
  const Array weights = scratch({taps, pitch}, DType::float32);
  float* const target = weights.writable<float>();
  for (index_t tap = 0; tap < taps; ++tap) {
    const float* const source = filters.data + (filters.is_flipped ? taps - 1 - tap : tap);
    float* const row = target + tap * pitch;
    for (index_t c = 0; c < filters.groups; ++c)
      row[c] = source[c * taps] * (filters.scale ? filters.scale[c] : 1);
    std::fill(row + filters.groups, row + pitch, 0.f);
  }
  return weights;
}

void slide(const SlideJob& job) {
  const bool of_images = job.kind == SlideJob::spread || job.kind == SlideJob::max_gradient;
  const Bands bands(job.down, job.across, of_images);
  const index_t channels = job.images.channels, groups = ceil_div(channels, kMostLanes);
  const index_t extent = of_images ? job.down.size : job.down.positions;
  const index_t each = groups * bands.count, grain = max(1, 2 * kBandPixels / bands.pixels);
  const ThreadRooms rooms(thread_count(), bands.room());
  parallel_for(job.images.samples * each, grain, [&](index_t i, index_t last) {
    for (; i < last; ++i) {
      const bool is_last = job.images.channels_last;  // Neighbouring tasks are near in memory.
      const index_t channel = (is_last ? i % groups : i % each / bands.count) * kMostLanes;
      const index_t row = (is_last ? i % each / groups : i % bands.count) * bands.rows;
      convolution_kernels().slide(job,
                                  {i / each, channel, min(kMostLanes, channels - channel), row,
                                   min(bands.rows, extent - row)},
                                  rooms.own());
    }
  });
}

// A part adds a few thousand terms in float32, and the parts are added in float64.
void correlate_channels(const Array& weights, const Images& images, const Images& features,
                        const Windows& windows) {
  const auto& [deep, down, across] = windows.axes;
  const Bands bands(down, across, false);
  const index_t channels = images.channels, groups = ceil_div(channels, kMostLanes);
  const index_t pitch = groups * kMostLanes, taps = windows.taps();
  const index_t every = images.samples * bands.count;
  const index_t each = even_part(every, max(taps, 4 * kBandPixels / bands.pixels), 1);
  const index_t parts = ceil_div(every, each);
  const Array partial = scratch({1, parts, taps * pitch}, DType::float32);
  float* const sums = partial.writable<float>();
  const ThreadRooms rooms(thread_count(), bands.room());
  parallel_for(parts * groups, 1, [&](index_t task, index_t) {
    const index_t part = task / groups, channel = task % groups * kMostLanes;
    const SlideJob job{SlideJob::correlate, images,          features,
                       windows.axes[1],     windows.axes[2], sums + part * taps * pitch};
    for (index_t tap = 0; tap < taps; ++tap)
      std::fill_n(job.weights + tap * pitch + channel, kMostLanes, 0.f);
    for (index_t i = part * each; i < min(every, (part + 1) * each); ++i) {
      const index_t row = i % bands.count * bands.rows;
      convolution_kernels().slide(job,
                                  {i / bands.count, channel, min(kMostLanes, channels - channel),
                                   row, min(bands.rows, features.height - row)},
                                  rooms.own());
    }
  });
  const Array total = scratch({taps, pitch}, DType::float32);
  device_of(total).sum(total, partial);
  kernels().transpose(weights.writable(), taps, total.data(), pitch, taps, channels, sizeof(float));
}

}  // namespace widend::cpu
