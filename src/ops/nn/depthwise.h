// Convolutions in which each group has one result, on the CPU. Unfolding their windows for a matrix
// product would cost several times the arithmetic, so these slide along the image's rows instead.
#pragma once

#include "ops/nn/windows.h"

namespace widend {

// Whether the functions below suit these windows.
bool slides_along_rows(const Device& device, const Windows& from);

// Writes at the positions `to` of `out`, which the caller has made writable, the sums of the
// windows `from` over `images`. `weights` is (groups, 1, a group's channels * taps), in the working
// dtype.
void slide_filters(const Array& out, const Windows& to, const Array& images, const Windows& from,
                   const Array& weights, const Array& bias);

// The weights' gradient, for one channel and one filter in each group: (groups, taps) in float64.
Array slide_features(const Array& images, const Windows& windows, const Array& features);

}  // namespace widend
