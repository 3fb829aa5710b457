// Finding GPUs, selecting them, and checking what CUDA answers.
#include <map>

#include "core/threads.h"
#include "device/cuda/gpu.h"

namespace widend::cuda {
namespace {

// The GPUs used so far. Guarded by LockId::devices, and never destroyed: arrays may outlive
// static objects.
std::map<index_t, Gpu>& gpus = *new std::map<index_t, Gpu>;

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
    int driver = 0;
    if (status != cudaErrorStubLibrary) check(cudaDriverGetVersion(&driver), "ask for the driver");
    return {0, driver == 0 ? "no NVIDIA driver is installed"
                           : cat("the NVIDIA driver is for CUDA ", version_text(driver),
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
  cache_.emplace(memory_info().total / 8, 512, [this](ByteRange block) { release(block); });
}

void Gpu::call(std::string_view what, FunctionRef<cudaError_t()> calls) const {
  int before = 0;
  check(cudaGetDevice(&before), "find the current device");
  if (before == id_) return check(calls(), what);
  check(cudaSetDevice(id_), "select the device");
  const cudaError_t status = calls();
  const cudaError_t restored = cudaSetDevice(before);
  check(status, what);
  check(restored, "select the previous device");
}

std::string Gpu::name() {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, id_), "describe the device");
  return properties.name;
}

void Gpu::synchronize() {
  call("finish earlier work", [] { return cudaStreamSynchronize(nullptr); });
  throw_postponed();
}

}  // namespace widend::cuda
