// Resizing images, one axis at a time. Each pixel is a weighted sum of a run of the source's.
#pragma once

#include "dispatch/schema.h"

namespace widend {

enum class Filter {
  nearest,
  linear,      // Between pixels' centres.
  corners,     // Linear, with the first and the last pixels of both images aligned.
  cubic,       // Keys' kernel, with a = -0.75.
  lanczos,     // With four lobes.
  area,        // The mean over a pixel's exact extent.
  area_blend,  // Linear only where a pixel straddles two of the source's.
  window,      // The mean of all the pixels that a pixel touches.
};

// Fills (images, height, width, channels) from another array of that form. Integers are rounded and
// saturate, and uint8 is interpolated in OpenCV's fixed point.
void resample(const Array& out, const Array& in, Filter filter);

// The gradient for an array of `shape`, whose elements were taken as `images`. It records itself.
Array resample_gradient(const Array& dy, const Shape& shape, const Shape& images, index_t height,
                        index_t width, Filter filter);

}  // namespace widend
