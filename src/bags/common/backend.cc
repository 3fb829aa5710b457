#include "bags/common/backend.h"

namespace widend::bags {

std::optional<index_t> pool(Device& device, const Array& out, const PoolJob& job) {
#ifdef WIDEND_WITH_CUDA
  if (device.type == DeviceType::gpu) return cuda::pool(device, out, job);
#endif
  return cpu::pool(device, out, job);
}

std::function<void()> plan_update(Device& device, const UpdateJob& job) {
#ifdef WIDEND_WITH_CUDA
  if (device.type == DeviceType::gpu) return cuda::plan_update(device, job);
#endif
  return cpu::plan_update(device, job);
}

}  // namespace widend::bags
