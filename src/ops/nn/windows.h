// Windows that slide over an image of one to three axes.
#pragma once

#include "ops/common/checks.h"
#include "ops/common/launch.h"

namespace widend {

// Along one axis, tap t of the window at position p is at p * step + offset + t * tap_step. That
// may be outside the image's `size`.
struct WindowAxis {
  index_t size = 1, positions = 1, taps = 1, step = 1, offset = 0, tap_step = 1;

  WIDEND_INLINE index_t at(index_t position, index_t tap) const {
    return position * step + offset + tap * tap_step;
  }
  WIDEND_INLINE bool holds(index_t position) const { return position >= 0 && position < size; }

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

// The parameters that describe windows.
struct WindowParams {
  Shape kernel, stride, dilate, pad;

  template <class Op>
  static Schema<Op>& declare_kernel(Schema<Op>& op) {
    return op.param("kernel", &WindowParams::kernel,
                    "The kernel size along each of the 1 to 3 spatial axes.");
  }
  template <class Op>
  static void declare_steps(Schema<Op>& op, bool dilates = true) {
    op.param("stride", &WindowParams::stride, "The stride along each spatial axis; by default 1.");
    if (dilates)
      op.param("dilate", &WindowParams::dilate,
               "The dilation along each spatial axis: the spacing of the kernel's elements; by "
               "default 1.");
    op.param("pad", &WindowParams::pad,
             "The padding on both sides of each spatial axis; by default none.");
  }

  // One of a parameter's entries.
  index_t entry(const Shape& list, const char* name, index_t axis, index_t least) const;

  // With no positions counted yet.
  Windows over(const Shape& image) const;

  // With as many positions as fit.
  Windows fitted(const Shape& image) const;
};

// Layouts with the channels first, and then those with the channels last.
enum class ImageLayout { ncw, nchw, ncdhw, nwc, nhwc, ndhwc };

template <class Op>
void declare_layout(Schema<Op>& op) {
  op.param("layout", &Op::layout,
           "The order of the axes; by default batch, channels, then the spatial axes.",
           {"NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
}

// Throws unless `data` has a layout's number of axes.
void require_image_rank(const Spec& data, std::optional<ImageLayout> layout);

inline bool has_channels_last(std::optional<ImageLayout> layout) {
  return layout >= ImageLayout::nwc;
}

}  // namespace widend
