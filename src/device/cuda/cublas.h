// What the users of cuBLAS and cuSOLVER share.
#pragma once

#include "device/cuda/library.h"

namespace widend::cuda {

// Up to this side, one matrix cannot keep a GPU busy, and a stack takes the batched routines.
inline constexpr index_t kSmallSide = 256;

// Their counts are `int`, and this keeps a routine's own multiples of one in range too.
inline constexpr index_t kMostBatched = 1 << 18;

cudaDataType type_of(DType dtype);

Library& cublas_library();
void* cublas_handle(Gpu& gpu);

// Calls cuBLAS's function with the GPU's handle before `args`.
template <class... Args>
void call_cublas(Gpu& gpu, const std::string& function, Args... args) {
  const auto guard = cublas_library().open();
  cublas_library().call(gpu, function, cublas_handle(gpu), args...);
}

// A list, on the device, of where each step of an array's first axis starts.
Array addresses_of(const Gpu& gpu, const Array& stack);

}  // namespace widend::cuda
