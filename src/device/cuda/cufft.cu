// Fourier transforms. Making a plan takes milliseconds, so the latest ones are kept. They own no
// work area: each transform borrows one from our cache.
#include <list>

#include "device/cuda/library.h"

namespace widend::cuda {
namespace {

// These values, and the types of the arguments below, are from cufft.h.
constexpr int kAllocationFailed = 2, kFloat32 = 0x29, kFloat64 = 0x69, kForward = -1, kInverse = 1;

constexpr std::size_t kMostPlans = 64;

Library& cufft = *new Library("cuFFT", WIDEND_CUFFT_NAME, kAllocationFailed);

struct Plan {
  Gpu* gpu;
  Shape shape;
  DType dtype;
  int handle = 0;
  std::size_t work_bytes = 0;
};

// The last used comes first. Guarded by the library's lock.
std::list<Plan>& plans = *new std::list<Plan>;

Plan new_plan(Gpu& gpu, const Array& rows) {
  Plan plan{&gpu, rows.shape(), rows.dtype()};
  long long length = rows.shape()[1], *const packed = nullptr;
  cufft.call(gpu, "cufftCreate", &plan.handle);
  try {
    cufft.call(gpu, "cufftSetAutoAllocation", plan.handle, 0);
    cufft.call(gpu, "cufftMakePlanMany64", plan.handle, 1, &length, packed, 1ll, length, packed,
               1ll, length, plan.dtype == DType::float64 ? kFloat64 : kFloat32, rows.shape()[0],
               &plan.work_bytes);
  } catch (const Error&) {
    cufft.call(gpu, "cufftDestroy", plan.handle);
    throw;
  }
  return plan;
}

const Plan& plan_for(Gpu& gpu, const Array& rows) {
  const auto known = std::ranges::find_if(plans, [&](const Plan& plan) {
    return plan.gpu == &gpu && plan.shape == rows.shape() && plan.dtype == rows.dtype();
  });
  if (known != plans.end()) {
    plans.splice(plans.begin(), plans, known);
    return plans.front();
  }
  if (plans.size() == kMostPlans) {
    const Plan oldest = plans.back();
    oldest.gpu->wait();  // A transform may still be reading the plan's tables.
    plans.pop_back();
    cufft.call(*oldest.gpu, "cufftDestroy", oldest.handle);
  }
  return plans.emplace_front(new_plan(gpu, rows));
}

}  // namespace

void Gpu::fft(const Array& rows, bool inverse) {
  if (rows.size() == 0) return;
  const auto guard = cufft.open();
  const Plan& plan = plan_for(*this, rows);
  const Array work = scratch({static_cast<index_t>(plan.work_bytes)}, DType::uint8);
  cufft.call(*this, "cufftSetWorkArea", plan.handle, work.writable());
  cufft.call(*this, plan.dtype == DType::float64 ? "cufftExecZ2Z" : "cufftExecC2C", plan.handle,
             rows.writable(), rows.writable(), inverse ? kInverse : kForward);
}

}  // namespace widend::cuda
