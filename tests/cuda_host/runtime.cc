// The calls of the runtime and the driver. Each checks its arguments as CUDA would.
// STANDIN_DRIVER, STANDIN_DEVICES, STANDIN_MIB and STANDIN_MULTIPROCESSORS describe the machine.
#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "device_memory.h"
#include "queue.h"

namespace standin {
namespace {

long setting(const char* name, long usual) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : usual;
}

const long driver = setting("STANDIN_DRIVER", CUDART_VERSION);
const long devices = setting("STANDIN_DEVICES", 2);

struct Device {
  DeviceMemory memory{static_cast<std::size_t>(setting("STANDIN_MIB", 80 << 10)) << 20};
  Queue queue;
  bool has_context = false;
};

std::mutex& mutex = *new std::mutex;
std::deque<Device>& all = *new std::deque<Device>;
std::map<const char*, std::size_t>& pinned = *new std::map<const char*, std::size_t>;
std::atomic<long> counters[kCounters];
long calls_until_failure = -1;
thread_local cudaError_t last_error = cudaSuccess;

// The devices whose contexts this thread has pushed. With none, the runtime takes device 0.
thread_local int pushed[8], depth = 0;
int current_number() { return depth ? pushed[depth - 1] : 0; }

// As in CUDA, using a device makes its context.
Device& current() {
  all[current_number()].has_context = true;
  return all[current_number()];
}

cudaError_t valid_if(bool valid) { return valid ? cudaSuccess : cudaErrorInvalidValue; }
bool exists(int device) { return device >= 0 && device < devices; }

cudaError_t api_call(const std::function<cudaError_t()>& work) {
  const std::lock_guard guard(mutex);
  while (std::ssize(all) < devices) all.emplace_back();
  const cudaError_t status = driver < CUDART_VERSION      ? cudaErrorInsufficientDriver
                             : devices == 0               ? cudaErrorNoDevice
                             : calls_until_failure-- == 0 ? cudaErrorUnknown
                                                          : work();
  if (status != cudaSuccess) last_error = status;
  return status;
}

thread_local bool keeps_open = false;

struct Opened {
  explicit Opened(Device& device) : memory(device.memory) { memory.set_open(true); }
  ~Opened() {
    if (!keeps_open) memory.set_open(false);
  }
  DeviceMemory& memory;
};

bool is_pinned(const void* start, std::size_t bytes) {
  const char* first = static_cast<const char*>(start);
  auto block = pinned.upper_bound(first);
  return block != pinned.begin() && (--block, first + bytes <= block->first + block->second);
}

cudaError_t wait_for_all() { return current().queue.wait_for(current().queue.end()); }

}  // namespace

void count(Counter counter) { ++counters[counter]; }

cudaError_t on_device(const std::function<cudaError_t()>& work) {
  return api_call([&] {
    const Opened opened(current());
    current().queue.add_work();
    return work();
  });
}

void keeping_open(const std::function<void()>& work) {
  keeps_open = true;
  work();
  keeps_open = false;
  const std::lock_guard guard(mutex);
  current().memory.set_open(false);
}

bool is_allocated(const void* start, std::size_t bytes) {
  return current().memory.is_allocated(start, bytes);
}

}  // namespace standin

using namespace standin;

// For tests: makes the call after the next `calls` fail. Returns how many were left of the last
// such count, which is negative once the failure has happened.
extern "C" long standin_fail_after(long calls) {
  const std::lock_guard guard(mutex);
  return std::exchange(calls_until_failure, calls);
}

extern "C" {

int standin_current_device() { return current_number(); }
long standin_count(int counter) { return counters[counter]; }
int standin_has_context(int device) { return device < std::ssize(all) && all[device].has_context; }

cudaError_t cuDeviceGet(int* device, int number) {
  return api_call([&] { return exists(*device = number) ? cudaSuccess : cudaErrorInvalidDevice; });
}

cudaError_t cuDevicePrimaryCtxRetain(void** context, int device) {
  return api_call([&] {
    all.at(device).has_context = true;
    *context = new int(device);
    return cudaSuccess;
  });
}

cudaError_t cuCtxPushCurrent_v2(void* context) {
  return api_call([&] {
    if (depth == std::ssize(pushed)) return cudaErrorInvalidValue;
    pushed[depth++] = *static_cast<int*>(context);
    return cudaSuccess;
  });
}

cudaError_t cuCtxPopCurrent_v2(void**) {
  const bool had_one = depth > 0;
  depth -= had_one;
  return api_call([&] { return valid_if(had_one); });
}
}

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
  return api_call([&] { return stream ? cudaErrorInvalidValue : wait_for_all(); });
}

cudaError_t cudaDeviceSynchronize() {
  count(kDeviceWaits);
  return api_call(wait_for_all);
}

struct CUevent_st {
  Device* device;
  bool is_timed;
  long point = 0;
  std::chrono::steady_clock::time_point time = {};

  bool is_reached() const { return device->queue.has_reached(point); }
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api_call([&] {
    *event = new CUevent_st{&current(), flags != cudaEventDisableTiming};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::unique_ptr<CUevent_st> owned(event);
  return api_call([&] { return valid_if(event->device == &current()); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api_call([&] {
    event->point = current().queue.end();
    event->time = std::chrono::steady_clock::now();
    return valid_if(!stream && event->device == &current());
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api_call([&] { return event->is_reached() ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api_call([&] { return event->device->queue.wait_for(event->point); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  count(kStreamWaits);
  return api_call(
      [&] { return valid_if(stream && flags == 0 && event->point == event->device->queue.end()); });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return api_call([&] {
    *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    const auto is_readable = [](cudaEvent_t event) {
      return event->is_timed && event->is_reached();
    };
    return valid_if(is_readable(start) && is_readable(end) && start->device == end->device);
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return api_call([&] {
    *total = current().memory.capacity;
    *free = *total - current().memory.used;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** start, std::size_t bytes) {
  return api_call([&] {
    *start = Opened(current()).memory.allocate(bytes);
    return *start ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaMallocHost(void** start, std::size_t bytes) {
  return api_call([&] {
    current();
    pinned[static_cast<char*>(*start = new char[bytes])] = bytes;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* start) {
  return api_call(
      [&] { return current().memory.free(start) ? wait_for_all() : cudaErrorInvalidValue; });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes) {
  count(kLaunches);
  return on_device([&] {
    if (!is_allocated(to, bytes)) return cudaErrorInvalidValue;
    current().memory.fill(to, value, bytes);
    return cudaSuccess;
  });
}

// CUDA would take pageable memory too, but might then wait.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  count(kLaunches);
  return on_device([&] {
    const auto distance = static_cast<std::size_t>(
        std::abs(reinterpret_cast<std::intptr_t>(to) - reinterpret_cast<std::intptr_t>(from)));
    if (!(kind == cudaMemcpyDeviceToHost ? is_pinned : is_allocated)(to, bytes) ||
        !(kind == cudaMemcpyHostToDevice ? is_pinned : is_allocated)(from, bytes) ||
        distance < bytes) {
      return cudaErrorInvalidValue;
    }
    if (kind == cudaMemcpyHostToDevice) current().queue.add_upload(from, bytes);
    if (kind == cudaMemcpyDeviceToHost) {
      current().queue.add_download(to, from, bytes);
    } else {
      std::memcpy(to, from, bytes);
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           std::size_t bytes) {
  count(kLaunches);
  return api_call([&] {
    if (!exists(to_device) || !exists(from_device)) return cudaErrorInvalidDevice;
    const Opened target(all[to_device]), source(all[from_device]);
    for (const int device : {to_device, from_device}) all[device].queue.add_work();
    const bool valid =
        target.memory.is_allocated(to, bytes) && source.memory.is_allocated(from, bytes);
    if (valid) std::memcpy(to, from, bytes);
    return valid_if(valid);
  });
}
