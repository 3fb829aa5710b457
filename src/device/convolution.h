// Windows that slide over an image of one to three axes, and convolutions on them.
#pragma once

#include "widend/array.h"

namespace widend {

// Along one axis, tap t of the window at position p is at p * step + offset + t * tap_step. That
// may be outside the image's `size`.
struct WindowAxis {
  index_t size = 1, positions = 1, taps = 1, step = 1, offset = 0, tap_step = 1;

  WIDEND_INLINE index_t at(index_t position, index_t tap) const {
    return position * step + offset + tap * tap_step;
  }
  WIDEND_INLINE bool holds(index_t position) const { return position >= 0 && position < size; }
  WIDEND_INLINE bool is_each_pixel() const {
    return taps == 1 && step == 1 && offset == 0 && positions == size;
  }

  // From the first tap to the last.
  index_t span() const { return checked_add(checked_mul(taps - 1, tap_step), 1); }
  index_t padded_size() const { return checked_add(size, checked_mul(-2, offset)); }
};

// Depth, height and width. An image with fewer axes has the last of them.
struct Windows {
  WindowAxis axes[3];
  index_t rank = 0;

  WindowAxis& operator[](index_t axis) { return axes[3 - rank + axis]; }

  WIDEND_INLINE index_t size() const { return axes[0].size * axes[1].size * axes[2].size; }
  WIDEND_INLINE index_t positions() const {
    return axes[0].positions * axes[1].positions * axes[2].positions;
  }
  WIDEND_INLINE index_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  Shape all(index_t WindowAxis::* member) const {
    return {axes[0].*member, axes[1].*member, axes[2].*member};
  }
  Shape own(index_t WindowAxis::* member) const { return all(member).slice(3 - rank); }
};

// One tap at each of the positions of `windows`, over an image that is just those positions.
inline Windows at_each_position(const Windows& windows) {
  Windows line{.rank = 1};
  line[0] = {windows.positions(), windows.positions()};
  return line;
}

// Each position of `to`, which has one tap, gets the product of the matrices and the window of
// `from` at the same position. Arrays of images start with (samples, channels).
struct ConvolutionJob {
  Array images;
  Windows from, to;
  Array matrices;  // (groups, filters of a group, its channels * taps).
  Array bias;      // One for each filter, or no array.
};

}  // namespace widend
