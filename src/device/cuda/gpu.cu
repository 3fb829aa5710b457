// Finding GPUs, selecting them, and checking what CUDA answers.
#include <dlfcn.h>

#include <map>
#include <utility>

#include "core/threads.h"
#include "device/cuda/gpu.h"

namespace widend::cuda {
namespace {

// The GPUs used so far. Guarded by LockId::devices, and never destroyed: arrays may outlive
// static objects.
std::map<index_t, Gpu>& gpus = *new std::map<index_t, Gpu>;

// The runtime selects a device by making its context, and cannot return a thread to having none: in
// a process that uses only gpu(1), going back to device 0 would take memory there. The driver can.
// These are from cuda.h, and the driver's statuses have the runtime's numbers.
struct Driver {
  cudaError_t (*find_device)(int* device, int number);
  cudaError_t (*retain_primary_context)(void** context, int device);
  cudaError_t (*push_context)(void* context);
  cudaError_t (*pop_context)(void** context);
} driver;

void load_driver() {
  void* library = dlopen(WIDEND_DRIVER_NAME, RTLD_NOW);
  const auto load = [&]<class Function>(Function& function, const char* name) {
    if (!function && library) function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) fail(ErrorKind::runtime, "the NVIDIA driver's ", name, " could not be loaded");
  };
  load(driver.find_device, "cuDeviceGet");
  load(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  load(driver.push_context, "cuCtxPushCurrent_v2");
  load(driver.pop_context, "cuCtxPopCurrent_v2");
}

struct Census {
  int count = 0;
  std::string reason;  // Why there are none.
};

std::string version_text(int version) { return cat(version / 1000, ".", version % 1000 / 10); }

Census take_census() {
  Census census;
  const cudaError_t status = cudaGetDeviceCount(&census.count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    static_cast<void>(cudaGetLastError());
    int version = 0;
    if (status != cudaErrorStubLibrary) check(cudaDriverGetVersion(&version), "ask for the driver");
    return {0, version == 0 ? "no NVIDIA driver is installed"
                            : cat("the NVIDIA driver is for CUDA ", version_text(version),
                                  ", but this build needs ", version_text(CUDART_VERSION))};
  }
  if (status == cudaErrorNoDevice) {
    static_cast<void>(cudaGetLastError());
    return {0, "the driver finds no device (see nvidia-smi and CUDA_VISIBLE_DEVICES)"};
  }
  check(status, "count the devices");
  return census;
}

Device& find(index_t id) {
  const auto guard = lock(LockId::devices);
  if (const auto known = gpus.find(id); known != gpus.end()) return known->second;
  const Census census = take_census();
  if (id < 0 || id >= census.count) {
    fail(ErrorKind::runtime, "cannot use gpu(", id, "): ",
         census.count ? cat("there is no such device; the last is gpu(", census.count - 1, ")")
                      : census.reason);
  }
  return gpus.try_emplace(id, static_cast<int>(id)).first->second;
}

std::vector<Device*> used() {
  const auto guard = lock(LockId::devices);
  std::vector<Device*> list;
  for (auto& entry : gpus) list.push_back(&entry.second);
  return list;
}

index_t count() { return take_census().count; }

const Backend backend{WIDEND_CUDA_BUILD, find, count, used};
[[maybe_unused]] const bool registered = register_backend(DeviceType::gpu, backend);

}  // namespace

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // The runtime also keeps the error for cudaGetLastError, where CUB would find it again.
  static_cast<void>(cudaGetLastError());
  const char* advice = status == cudaErrorNoKernelImageForDevice
                           ? ". Build with this card in WIDEND_CUDA_ARCH"
                       : status == cudaErrorInitializationError
                           ? ". CUDA does not work in a forked child; start processes with 'spawn'"
                           : "";
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::memory : ErrorKind::runtime,
       "CUDA failed to ", what, ": ", cudaGetErrorString(status), advice);
}

Gpu::Gpu(int id) : Device(DeviceType::gpu), id_(id) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, id), "describe the device");
  multiprocessors_ = count;
  load_driver();
  int device = 0;
  check(driver.find_device(&device, id), "find the device");
  check(driver.retain_primary_context(&context_, device), "start the device");
  total_bytes_ = memory_info().total;
  cache_.emplace(total_bytes_ / 8, 512, [this](ByteRange block) {
    postponing_errors([&] {
      call("free memory", [&] { return cudaFree(const_cast<std::byte*>(block.start)); });
    });
  });
}

void Gpu::call(std::string_view what, FunctionRef<cudaError_t()> calls) const {
  check(driver.push_context(context_), "select the device");
  struct Restore {
    cudaError_t& status;
    void* popped = nullptr;
    ~Restore() { status = driver.pop_context(&popped); }
  };
  cudaError_t restored = cudaSuccess;
  {
    const Restore restore{restored};
    check(calls(), what);
  }
  check(restored, "select the previous device");
}

void Gpu::postponing_errors(FunctionRef<void()> work) noexcept {
  try {
    work();
  } catch (const Error& error) {
    const std::lock_guard guard(mutex_);
    postponed_ = error;
  }
}

void Gpu::throw_postponed() {
  const std::lock_guard guard(mutex_);
  if (postponed_) throw *std::exchange(postponed_, std::nullopt);
}

std::string Gpu::name() {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, id_), "describe the device");
  return properties.name;
}

void Gpu::wait() {
  call("finish earlier work", [] { return cudaStreamSynchronize(nullptr); });
}

void Gpu::synchronize() {
  wait();
  return_borrowed();
  throw_postponed();
}

}  // namespace widend::cuda
