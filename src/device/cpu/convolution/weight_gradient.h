#pragma once

#include "device/convolution.h"

namespace widend::cpu {

// Device::correlate by the direct sums, for float32 arrays that have elements.
void correlate_directly(const Array& matrices, const Array& images, const Windows& windows,
                        const Array& features);

}  // namespace widend::cpu
