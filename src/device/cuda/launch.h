// Launching kernels. Only this file turns thread and block numbers into indices, always in 64 bits.
// A grid has a bounded size, and each kernel strides over it until its work is done.
#pragma once

#include <bit>
#include <cstring>

#include "device/cuda/gpu.h"

// Before a loop that is usually short, and whose unrolling would cost the kernel many registers.
#ifdef __CUDA_ARCH__
#define WIDEND_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define WIDEND_DO_NOT_UNROLL
#endif

namespace widend::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

// A few times what a multiprocessor holds at once, so that the last wave is a small part.
inline constexpr index_t kBlocksPerMultiprocessor = 32;

inline unsigned blocks_for(index_t threads, index_t multiprocessors) {
  const index_t most = min(multiprocessors * kBlocksPerMultiprocessor, INT32_MAX);
  return static_cast<unsigned>(min(ceil_div(threads, kBlockThreads), most));
}

// The indices in [0, count) that fall to one thread, warp or block; for a range-based loop.
class Share {
 public:
  // `size` threads work on each index together.
  __device__ __forceinline__ Share(index_t count, int size)
      : at_((index_t{blockIdx.x} * kBlockThreads + threadIdx.x) / size),
        step_(index_t{gridDim.x} * (kBlockThreads / size)),
        count_(count) {}

  __device__ __forceinline__ Share begin() const { return *this; }
  __device__ __forceinline__ index_t end() const { return count_; }
  __device__ __forceinline__ bool operator!=(index_t end) const { return at_ < end; }
  __device__ __forceinline__ index_t operator*() const { return at_; }
  __device__ __forceinline__ void operator++() { at_ += step_; }

 private:
  index_t at_, step_, count_;
};

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane() { return thread_in_block() % kWarpThreads; }

// The same bits in every lane of a whole warp.
template <class T>
__device__ __forceinline__ T sum_of_lanes(T value) {
  WIDEND_UNROLL
  for (int step = kWarpThreads / 2; step > 0; step /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, step);
  }
  return value;
}

// The blocks that must fit on a multiprocessor. Asking for only two keeps the assembler from
// spilling registers. A job that is bound by latency sets `kResidentBlocks` to as many as it can.
template <class Job, class = void>
inline constexpr int kResidentBlocks = 2;
template <class Job>
inline constexpr int kResidentBlocks<Job, std::void_t<decltype(Job::kResidentBlocks)>> =
    Job::kResidentBlocks;

// The job stays in parameter space even where it indexes its own arrays.
template <int kTeam, class Job>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Job>)
    run_job(index_t count, const __grid_constant__ Job job) {
  for (index_t i : Share(count, kTeam)) job(i);
}

// Calls job(i) for each i in [0, count), on every thread of a team: 1, a warp or a block.
template <int kTeam = 1, class Job>
void launch(const Gpu& gpu, index_t count, const Job& job) {
  static_assert(kTeam == 1 || kTeam == kWarpThreads || kTeam == kBlockThreads);
  if (count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks_for(checked_mul(count, kTeam), gpu.multiprocessors()));
  config.blockDim = dim3(kBlockThreads);
  void (*kernel)(index_t, Job) = run_job<kTeam, Job>;
  gpu.call("launch a kernel", [&] { return cudaLaunchKernelEx(&config, kernel, count, job); });
}

inline int power_of_two_for(index_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<index_t>(count, 1, most)));
}

// Neighbouring elements that move in one aligned access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T item[kCount];
};

template <int kCount, class T>
__device__ __forceinline__ Pack<T, kCount> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

// To global memory. nvcc may split a plain assignment into a store for each item.
template <int kCount, class T>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, kCount>& values) {
  if constexpr (sizeof values % 16 == 0) {
    uint4 units[sizeof values / 16];
    std::memcpy(units, &values, sizeof values);
    WIDEND_UNROLL
    for (std::size_t k = 0; k < sizeof values / 16; ++k)
      __stwb(reinterpret_cast<uint4*>(to) + k, units[k]);
  } else {
    *reinterpret_cast<Pack<T, kCount>*>(to) = values;
  }
}

// The largest power of two, up to 16, that divides a size and both addresses.
inline index_t common_alignment(index_t bytes, const void* a, const void* b) {
  const std::uint64_t bits =
      bytes | reinterpret_cast<std::uintptr_t>(a) | reinterpret_cast<std::uintptr_t>(b) | 16;
  return index_t{1} << std::countr_zero(bits);
}

// Calls body<Unit>() with a plain type of `bytes`, which is 1, 2, 4, 8 or 16.
template <class Body>
void with_unit(index_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body.template operator()<std::uint8_t>();
    case 2: return body.template operator()<std::uint16_t>();
    case 4: return body.template operator()<std::uint32_t>();
    case 8: return body.template operator()<std::uint64_t>();
    default: return body.template operator()<uint4>();
  }
}

}  // namespace widend::cuda
