// The runtime's calls. Each checks its arguments as CUDA would, and finishes before it returns.
// STANDIN_DRIVER, STANDIN_DEVICES, STANDIN_MIB and STANDIN_MULTIPROCESSORS describe the machine.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "device_memory.h"

namespace standin {
namespace {

long setting(const char* name, long usual) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : usual;
}

const long driver = setting("STANDIN_DRIVER", CUDART_VERSION);
const long devices = setting("STANDIN_DEVICES", 2);

std::mutex& mutex = *new std::mutex;
std::deque<DeviceMemory>& memories = *new std::deque<DeviceMemory>;
long calls_until_failure = -1;
thread_local int current = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t valid_if(bool valid) { return valid ? cudaSuccess : cudaErrorInvalidValue; }
bool exists(int device) { return device >= 0 && device < devices; }

cudaError_t api_call(const std::function<cudaError_t()>& work) {
  const std::lock_guard guard(mutex);
  while (std::ssize(memories) < devices)
    memories.emplace_back(setting("STANDIN_MIB", 1 << 19) << 20);
  const cudaError_t status = driver < CUDART_VERSION      ? cudaErrorInsufficientDriver
                             : devices == 0               ? cudaErrorNoDevice
                             : calls_until_failure-- == 0 ? cudaErrorUnknown
                                                          : work();
  if (status != cudaSuccess) last_error = status;
  return status;
}

struct Opened {
  explicit Opened(int device) : memory(memories[device]) { memory.set_open(true); }
  ~Opened() { memory.set_open(false); }
  DeviceMemory& memory;
};

bool is_host(const void* address) {
  for (const DeviceMemory& memory : memories) {
    if (memory.contains(address)) return false;
  }
  return address != nullptr;
}

}  // namespace

cudaError_t on_device(const std::function<cudaError_t()>& work) {
  return api_call([&] {
    const Opened opened(current);
    return work();
  });
}

bool is_allocated(const void* start, std::size_t bytes) {
  return memories[current].is_allocated(start, bytes);
}

}  // namespace standin

using namespace standin;

// For tests: makes the call after the next `calls` fail. Returns how many were left of the last
// such count, which is negative once the failure has happened.
extern "C" long standin_fail_after(long calls) {
  const std::lock_guard guard(mutex);
  return std::exchange(calls_until_failure, calls);
}

extern "C" int standin_current_device() { return current; }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid launch configuration";
    case cudaErrorInvalidDevice: return "invalid device";
    case cudaErrorLaunchFailure: return "not every thread reached a barrier or shuffle";
    default: return "unknown error";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(driver);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return api_call([&] { return *count = static_cast<int>(devices), cudaSuccess; });
}

cudaError_t cudaGetDevice(int* device) {
  return api_call([&] { return *device = current, cudaSuccess; });
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    current = device;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device) {
  // By default the grid is small, so that modest arrays already stride over it.
  *value = static_cast<int>(setting("STANDIN_MULTIPROCESSORS", 3));
  return api_call([&] { return valid_if(exists(device)); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::strcpy(properties->name, "emulated device");
  return api_call([&] { return valid_if(exists(device)); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api_call([&] { return valid_if(!stream); });
}

struct CUevent_st {
  int device;
  bool recorded = false, awaited = false;
  std::chrono::steady_clock::time_point time = {};
};

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return api_call([&] { return *event = new CUevent_st{current}, cudaSuccess; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api_call([&] {
    *event = {event->device, true, false, std::chrono::steady_clock::now()};
    return valid_if(!stream && event->device == current);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api_call([&] { return valid_if(event->awaited = event->recorded); });
}

// A real event might not be complete unless it was waited for.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return api_call([&] {
    *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return valid_if(start->awaited && end->awaited && start->device == end->device);
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return api_call([&] {
    *total = memories[current].capacity;
    *free = *total - memories[current].used;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** start, std::size_t bytes) {
  return on_device([&] {
    *start = memories[current].allocate(bytes);
    return *start ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* start) {
  return api_call([&] { return valid_if(memories[current].free(start)); });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes) {
  return on_device([&] {
    if (!is_allocated(to, bytes)) return cudaErrorInvalidValue;
    memories[current].fill(to, value, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return on_device([&] {
    const auto distance = static_cast<std::size_t>(
        std::abs(reinterpret_cast<std::intptr_t>(to) - reinterpret_cast<std::intptr_t>(from)));
    const bool valid =
        (kind == cudaMemcpyDeviceToHost ? is_host(to) : is_allocated(to, bytes)) &&
        (kind == cudaMemcpyHostToDevice ? is_host(from) : is_allocated(from, bytes)) &&
        distance >= bytes;
    if (valid) std::memcpy(to, from, bytes);
    return valid_if(valid);
  });
}

// Work here finishes at once, so an asynchronous copy to or from the host would hide a missing
// wait.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return kind == cudaMemcpyDeviceToDevice ? cudaMemcpy(to, from, bytes, kind)
                                          : cudaErrorInvalidValue;
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           std::size_t bytes) {
  return api_call([&] {
    if (!exists(to_device) || !exists(from_device)) return cudaErrorInvalidDevice;
    const Opened target(to_device), source(from_device);
    const bool valid =
        target.memory.is_allocated(to, bytes) && source.memory.is_allocated(from, bytes);
    if (valid) std::memcpy(to, from, bytes);
    return valid_if(valid);
  });
}
