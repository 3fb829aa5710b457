// The transposed convolution with a stride, or onto as few channels as a network's input has.
#pragma once

#include "device/cpu/convolution/images.h"

namespace widend::cpu {

bool suits_spreading(const Filters& filters, const Windows& windows, index_t samples);

// `filters` are those of the convolution itself. `bias` may be null.
void spread_windows(const Images& images, const Images& features, const Windows& windows,
                    const Filters& filters, const float* bias);

}  // namespace widend::cpu
