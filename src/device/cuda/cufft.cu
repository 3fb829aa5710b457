// Fourier transforms.
#include "device/cuda/library.h"

namespace widend::cuda {
namespace {

// These values, and the types of the arguments below, are from cufft.h.
constexpr int kAllocationFailed = 2, kFloat32 = 0x29, kFloat64 = 0x69, kForward = -1, kInverse = 1;

Library& cufft = *new Library("cuFFT", WIDEND_CUFFT_NAME, kAllocationFailed);

}  // namespace

void Gpu::fft(const Array& rows, bool inverse) {
  if (rows.size() == 0) return;
  const bool wide = rows.dtype() == DType::float64;
  long long length = rows.shape()[1], *const packed = nullptr;
  std::size_t work_bytes = 0;
  int plan = 0;
  const auto guard = cufft.open();
  cufft.call(*this, "cufftCreate", &plan);
  try {
    cufft.call(*this, "cufftMakePlanMany64", plan, 1, &length, packed, 1ll, length, packed, 1ll,
               length, wide ? kFloat64 : kFloat32, rows.shape()[0], &work_bytes);
    cufft.call(*this, wide ? "cufftExecZ2Z" : "cufftExecC2C", plan, rows.writable(),
               rows.writable(), inverse ? kInverse : kForward);
    synchronize();  // The plan owns memory that the transform uses.
  } catch (const Error&) {
    cufft.call(*this, "cufftDestroy", plan);
    throw;
  }
  cufft.call(*this, "cufftDestroy", plan);
}

}  // namespace widend::cuda
