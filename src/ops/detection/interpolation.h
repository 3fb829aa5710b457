// Bilinear interpolation of a few channels at a time, and its gradients. An operator says where
// its points are, once, by calling one of the visitors here for each.
#pragma once

#include <cmath>

#include "device/elements.h"
#include "ops/nn/for_each_position.h"

namespace widend {

// The two pixels around a coordinate, along one axis.
struct Neighbours {
  index_t low, high;
  double low_weight, high_weight, low_derivative = -1, high_derivative = 1;

  // Beyond the first and the last pixel, the image goes on with their values.
  WIDEND_INLINE static Neighbours clamped(double at, index_t extent) {
    if (at < 0) return {0, 0, 1, 0};
    const auto low = static_cast<index_t>(at);
    if (low >= extent - 1) return {extent - 1, extent - 1, 1, 0};
    const double fraction = at - static_cast<double>(low);
    return {low, low + 1, 1 - fraction, fraction};
  }
  // The same with zeros there, for a coordinate in (-1, extent).
  WIDEND_INLINE static Neighbours padded(double at, index_t extent) {
    if (at < 0) return {0, 0, 0, at + 1, 0, 1};
    const auto last = static_cast<double>(extent - 1);
    if (at >= last) return {extent - 1, extent - 1, 1 - (at - last), 0, -1, 0};
    return clamped(at, extent);
  }
};

// The four pixels around a point. Pixel k is k % 2 to the right and k / 2 down.
struct Stencil {
  index_t pixels[4];
  double weights[4];

  WIDEND_INLINE Stencil(index_t offset, index_t width, const Neighbours& y, const Neighbours& x,
                        double factor)
      : pixels{offset + y.low * width + x.low, offset + y.low * width + x.high,
               offset + y.high * width + x.low, offset + y.high * width + x.high},
        weights{y.low_weight * x.low_weight * factor, y.low_weight * x.high_weight * factor,
                y.high_weight * x.low_weight * factor, y.high_weight * x.high_weight * factor} {}
};

// Channels that share their points, so that those are found once for all of them.
struct ChannelBlock {
  static constexpr index_t kLongest = 16;

  index_t group, first, count;
};

struct ChannelBlocks {
  index_t groups, group_size, length = ChannelBlock::kLongest;

  WIDEND_INLINE index_t in_group() const { return ceil_div(group_size, length); }
  WIDEND_INLINE index_t count() const { return groups * in_group(); }
  WIDEND_INLINE ChannelBlock at(index_t group, index_t number) const {
    return {group, group * group_size + number * length, min(length, group_size - number * length)};
  }
  WIDEND_INLINE ChannelBlock operator[](index_t i) const {
    return at(i / in_group(), i % in_group());
  }
  // A gradient is added by the one thread that owns the channel, and a GPU needs many threads.
  ChannelBlocks for_gradient(const Device& device) const {
    return {groups, group_size, device.type == DeviceType::gpu ? 1 : length};
  }
};

// Where a block's channels lie in an array of images.
struct Planes {
  index_t first, stride, count, width;
};

// Reads images. Those of float32 are spared a test of the dtype for each pixel.
struct Pixels {
  struct Singles {
    const float* values;

    WIDEND_INLINE double get(index_t i) const { return values[i]; }
  };

  Singles singles;
  Reader any;

  static Pixels of(const Array& data) {
    return {{data.dtype() == DType::float32 ? data.data<float>() : nullptr}, Reader(data)};
  }
};

// Adds up the points' weighted values. `offset` is that of their plane from the channel's first.
struct SumPoints {
  Pixels image;
  Planes planes;
  double sums[ChannelBlock::kLongest] = {};

  template <class Source>
  WIDEND_INLINE void add(const Source& source, const Stencil& s) {
    WIDEND_KEEP_LOOP
    for (index_t c = 0, at = planes.first; c < planes.count; ++c, at += planes.stride) {
      sums[c] += (s.weights[0] * source.get(at + s.pixels[0]) +
                  s.weights[1] * source.get(at + s.pixels[1])) +
                 (s.weights[2] * source.get(at + s.pixels[2]) +
                  s.weights[3] * source.get(at + s.pixels[3]));
    }
  }
  WIDEND_INLINE void point(index_t offset, const Neighbours& y, const Neighbours& x,
                           double factor) {
    const Stencil stencil(offset, planes.width, y, x, factor);
    image.singles.values ? add(image.singles, stencil) : add(image.any, stencil);
  }
  WIDEND_INLINE void pixel(index_t offset, double factor) {
    WIDEND_KEEP_LOOP
    for (index_t c = 0; c < planes.count; ++c) {
      sums[c] += factor * image.any.get(planes.first + c * planes.stride + offset);
    }
  }
};

// The gradient of that for the images. No other thread may add to these channels.
struct SpreadPoints {
  double* sums;
  Planes planes;
  double terms[ChannelBlock::kLongest] = {};

  WIDEND_INLINE void point(index_t offset, const Neighbours& y, const Neighbours& x,
                           double factor) const {
    const Stencil s(offset, planes.width, y, x, factor);
    WIDEND_KEEP_LOOP
    for (index_t c = 0, at = planes.first; c < planes.count; ++c, at += planes.stride) {
      const double term = terms[c];
      for (int k = 0; k < 4; ++k) sums[at + s.pixels[k]] += s.weights[k] * term;
    }
  }
  WIDEND_INLINE void pixel(index_t offset, double factor) const {
    WIDEND_KEEP_LOOP
    for (index_t c = 0; c < planes.count; ++c) {
      sums[planes.first + c * planes.stride + offset] += factor * terms[c];
    }
  }
};

// Its gradients for a move of all the points, and for their factor.
struct DifferentiatePoints {
  Reader image;
  Planes planes = {};
  double terms[ChannelBlock::kLongest] = {};
  double by_y = 0, by_x = 0, by_factor = 0;

  WIDEND_INLINE void point(index_t offset, const Neighbours& y, const Neighbours& x,
                           double factor) {
    const Stencil s(offset, planes.width, y, x, factor);
    double dots[4] = {};
    WIDEND_KEEP_LOOP
    for (index_t c = 0, at = planes.first; c < planes.count; ++c, at += planes.stride) {
      for (int k = 0; k < 4; ++k) dots[k] += terms[c] * image.get(at + s.pixels[k]);
    }
    const double upper = x.low_weight * dots[0] + x.high_weight * dots[1];
    const double lower = x.low_weight * dots[2] + x.high_weight * dots[3];
    const double left = y.low_weight * dots[0] + y.high_weight * dots[2];
    const double right = y.low_weight * dots[1] + y.high_weight * dots[3];
    by_y += factor * (y.low_derivative * upper + y.high_derivative * lower);
    by_x += factor * (x.low_derivative * left + x.high_derivative * right);
    by_factor += y.low_weight * upper + y.high_weight * lower;
  }
};

}  // namespace widend
