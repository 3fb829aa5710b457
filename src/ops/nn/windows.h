// The parameters of operators that slide windows over an image.
#pragma once

#include "device/convolution.h"
#include "ops/common/checks.h"
#include "ops/common/launch.h"

namespace widend {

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
