// The host program's Fourier transform.
#include "device/cpu/cpu_device.h"
#include "widend/host.h"

namespace widend::cpu {

void CpuDevice::fft(const Array& rows, bool inverse) {
  if (rows.size() == 0) return;
  if (!hooks().fft) fail(ErrorKind::runtime, "no FFT was given in hooks().fft");
  const FftJob job{rows.writable(), rows.shape()[0], rows.shape()[1],
                   rows.dtype() == DType::float64, inverse};
  if (const HostCall call; !hooks().fft(&job)) fail(ErrorKind::host, "the FFT failed");
}

}  // namespace widend::cpu
