// Scan and sort. They are CUB's, whose headers are slow to compile and so stay in sort.cu.
#pragma once

#include "device/cuda/gpu.h"

namespace widend::cuda {

// Replaces each int64 element by the sum of those before it.
void exclusive_sum(const Gpu& gpu, const Array& values);

// Sorts int64 keys of `bits` bits and their int64 values, stably. Both may become other arrays.
void sort_pairs(const Gpu& gpu, Array& keys, Array& values, int bits);

}  // namespace widend::cuda
