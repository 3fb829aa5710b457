// Depthwise convolution and max pooling of float32 images, in either layout.
#pragma once

#include "device/cpu/convolution/images.h"

namespace widend::cpu {

// Whether a band of the images under these windows is small enough to copy.
bool can_slide(const Windows& windows);

// The same, and whether each window holds a pixel.
bool can_pool(const Windows& windows);

// The weights that a SlideJob takes.
Array by_tap(const Filters& filters);

// Any kind but `correlate`.
void slide(const SlideJob& job);

// `weights` becomes (channels, taps).
void correlate_channels(const Array& weights, const Images& images, const Images& features,
                        const Windows& windows);

}  // namespace widend::cpu
