// A stand-in for the parts of CUDA's runtime and language that src/device/cuda uses, for tests on
// machines without a GPU. docs/gpu.md says what it checks and what it cannot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 13000

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __grid_constant__
#define __shared__ static  // Blocks run one after another.

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorStubLibrary = 34,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorNotReady = 600,
  cudaErrorLaunchFailure = 719,
  cudaErrorUnknown = 999,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount = 16 };
enum cudaDataType { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 };

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#define cudaStreamLegacy (reinterpret_cast<cudaStream_t>(1))
inline constexpr unsigned cudaEventDefault = 0, cudaEventDisableTiming = 2;

struct cudaDeviceProp {
  char name[256];
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
};

[[nodiscard]] cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);
[[nodiscard]] cudaError_t cudaDriverGetVersion(int* version);
[[nodiscard]] cudaError_t cudaGetDeviceCount(int* count);
[[nodiscard]] cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
[[nodiscard]] cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
[[nodiscard]] cudaError_t cudaStreamSynchronize(cudaStream_t stream);
[[nodiscard]] cudaError_t cudaDeviceSynchronize();
[[nodiscard]] cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned);
[[nodiscard]] cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
[[nodiscard]] cudaError_t cudaEventQuery(cudaEvent_t event);
[[nodiscard]] cudaError_t cudaEventDestroy(cudaEvent_t event);
[[nodiscard]] cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
[[nodiscard]] cudaError_t cudaEventSynchronize(cudaEvent_t event);
[[nodiscard]] cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end);
[[nodiscard]] cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
[[nodiscard]] cudaError_t cudaMalloc(void** start, std::size_t bytes);
[[nodiscard]] cudaError_t cudaMallocHost(void** start, std::size_t bytes);
[[nodiscard]] cudaError_t cudaFree(void* start);
[[nodiscard]] cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes);
[[nodiscard]] cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                          cudaMemcpyKind);
[[nodiscard]] cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                                         std::size_t bytes);

namespace standin {

// What tests can count, with `standin_count`.
enum Counter {
  kLaunches,  // Of kernels, fills and copies.
  kLibraryCalls,
  kWaits,        // Of the host, for work that it had not yet seen finish.
  kDeviceWaits,  // For every stream.
  kStreamWaits,  // Of another stream, for the default one.
  kPlans,
  kCounters
};
void count(Counter counter);

// Whether this thread is running a kernel.
bool is_in_kernel();

// Queues `work`, and runs it at once with the current device's memory open.
cudaError_t on_device(const std::function<cudaError_t()>& work);

// Leaves the memory open between the many calls of `on_device` that `work` makes, which is quicker.
void keeping_open(const std::function<void()>& work);

// Whether a range lies within one allocation of the current device. Call it inside `on_device`.
bool is_allocated(const void* start, std::size_t bytes);

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// Waits for the whole warp, and returns what each of its lanes passed.
const std::uint64_t* exchange(unsigned mask, std::uint64_t value);

}  // namespace standin

template <class... Params, class... Args>
[[nodiscard]] cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config,
                                             void (*kernel)(Params...), Args&&... args) {
  static_assert((sizeof(Params) + ... + 0) <= 4096, "a kernel's parameters take at most 4 KiB");
  static_assert((std::is_trivially_copyable_v<Params> && ...), "parameters are copied as bytes");
  return standin::launch(*config, [&] { kernel(args...); });
}

// ---- Inside kernels ----

extern dim3 threadIdx, blockIdx, gridDim;

void __syncthreads();

template <class Number>
  requires std::is_arithmetic_v<Number>
Number __shfl_sync(unsigned mask, Number value, int lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, standin::exchange(mask, bits) + (lane & 31), sizeof value);
  return value;
}

template <class Number>
Number __shfl_xor_sync(unsigned mask, Number value, int flipped) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ flipped);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const std::uint64_t* votes = standin::exchange(mask, vote != 0);
  unsigned all = 0;
  for (int lane = 0; lane < 32; ++lane) all |= static_cast<unsigned>(votes[lane]) << lane;
  return all;
}

inline void __stwb(uint4* address, uint4 value) { *address = value; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// Only integers: the back end must not use floating-point atomics.
inline void atomicAdd(unsigned long long* address, unsigned long long value) { *address += value; }
inline void atomicAdd(unsigned* address, unsigned value) { *address += value; }
inline void atomicMin(unsigned long long* address, unsigned long long value) {
  if (value < *address) *address = value;
}
