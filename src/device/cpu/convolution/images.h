// What the convolutions' drivers share.
#pragma once

#include "core/storage.h"
#include "device/cpu/convolution/kernels.h"

namespace widend::cpu {

// Whether the windows slide forwards over images of one or two axes, and nothing is empty.
inline bool is_planar(const Windows& windows) {
  const WindowAxis& deep = windows.axes[0];
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size > 0 && axis.positions > 0 && axis.taps > 0 && axis.tap_step > 0;
  };
  return deep.size == 1 && deep.positions == 1 && deep.taps == 1 && deep.offset == 0 &&
         is_plain(windows.axes[1]) && is_plain(windows.axes[2]);
}

inline bool overhangs(const WindowAxis& axis) {
  return axis.offset < 0 || axis.at(axis.positions - 1, axis.taps - 1) >= axis.size;
}

// A float32 array, as the images under planar windows or as the features at their positions. The
// caller has made it readable or writable.
inline Images as_images(const Array& array, const Windows& windows, index_t WindowAxis::* extent,
                        bool channels_last = false) {
  const Shape& shape = array.shape();
  return {const_cast<float*>(array.data<float>()),
          shape[0],
          shape[channels_last ? shape.rank() - 1 : 1],
          windows.axes[1].*extent,
          windows.axes[2].*extent,
          channels_last};
}

// From weights of shape (groups * filters, channels, ...).
inline Filters as_filters(const Array& weights, index_t groups, index_t taps) {
  weights.storage().will_read({weights.data(), weights.bytes()});
  const index_t filters = weights.shape()[0] / groups, depth = weights.size() / weights.shape()[0];
  return {weights.data<float>(), groups, filters, depth / taps, taps, depth, taps};
}

// The filters of the transposed convolution.
inline Filters transposed(const Filters& own) {
  return {own.data, own.groups,         own.channels,      own.filters,
          own.taps, own.channel_stride, own.filter_stride, !own.is_flipped};
}

// Its windows, if these have a stride of 1.
inline Windows transposed(Windows windows) {
  for (WindowAxis& axis : windows.axes) {
    std::swap(axis.size, axis.positions);
    axis.offset = -axis.offset - (axis.span() - 1);
  }
  return windows;
}

}  // namespace widend::cpu
