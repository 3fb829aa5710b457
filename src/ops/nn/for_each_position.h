// Running a function at each position of an array of up to four axes.
#pragma once

#include "ops/common/launch.h"

namespace widend {

// For each turn of a loop inside a job, which does about `work` steps. Only long turns ask.
WIDEND_INLINE void allow_interrupt_after([[maybe_unused]] index_t work,
                                         [[maybe_unused]] index_t turn) {
#ifndef __CUDA_ARCH__
  if (work >= 256 || turn % 4096 == 4095) allow_interrupt();
#endif
}

// The axes may be (samples, channels, height, width), or (planes, depth, height, width).
struct Position {
  index_t flat, n, c, y, x;
};

struct Range {
  index_t first, last;
};

// Neighbouring positions of one row, which the CPU takes in vectors. A GPU's thread takes one.
struct Strip : Position {
  index_t count;

#ifdef __CUDA_ARCH__
  static constexpr index_t kLongest = 1;
#else
  static constexpr index_t kLongest = 128;
#endif
};

// The k below `count` for which start + k * step is within `bounds`. It may end before it begins.
WIDEND_INLINE Range steps_within(index_t start, index_t step, index_t count, Range bounds) {
  const auto reaching = [=](index_t bound) {
    return bound <= start ? 0 : step == 1 ? bound - start : ceil_div(bound - start, step);
  };
  return {reaching(bounds.first), min(reaching(bounds.last), count)};
}

namespace detail {

template <class Function>
struct AtStrip {
  Function function;
  index_t channels, height, width, length;

  WIDEND_INLINE void operator()(const Position& at) const {
    const index_t x = at.x * length, row = (at.n * channels + at.c) * height + at.y;
    function(Strip{{row * width + x, at.n, at.c, at.y, x}, min(length, width - x)});
  }
};

template <class Function>
struct RunOfPositions {
  Function function;
  index_t count, channels, height, width, run;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t first = i * run, last = min(count, first + run);
    const index_t row = first / width, plane = row / height;
    Position at{first, plane / channels, plane % channels, row % height, first % width};
    for (; at.flat < last; ++at.flat) {
      function(at);
      if (++at.x < width) continue;
      at.x = 0;
      if (++at.y < height) continue;
      at.y = 0;
      if (++at.c < channels) continue;
      at.c = 0;
      ++at.n;
    }
  }
};

}  // namespace detail

// Each call reads about `reads` elements.
template <bool kInVectors = false, class Function>
void for_each_position(Device& device, const Shape& shape, index_t reads,
                       const Function& function) {
  const index_t each = std::clamp<index_t>(reads, 1, 1 << 30),
                run = ceil_div(run_length(device), each);
  const detail::RunOfPositions<Function> job{function, shape.size(), shape[1],
                                             shape[2], shape[3],     run};
  if constexpr (kInVectors) {
    for_each(device, ceil_div(job.count, run), job, 8 * run * each);
  } else {
    for_each_scalar(device, ceil_div(job.count, run), job, 8 * run * each);
  }
}

// The same for a function of strips of T. Where each position has much to read, they are one
// position long. Only float32 gets a form for each instruction set, which adds to the build's time.
template <class T, class Function>
void for_each_strip(Device& device, const Shape& shape, index_t reads, const Function& function) {
  const index_t length = device.type == DeviceType::gpu || reads > 4096 ? 1 : Strip::kLongest;
  for_each_position<std::is_same_v<T, float>>(
      device, shape.slice(0, 3) + Shape{ceil_div(shape[3], length)}, reads * min(length, shape[3]),
      detail::AtStrip<Function>{function, shape[1], shape[2], shape[3], length});
}

}  // namespace widend
