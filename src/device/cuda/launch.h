// Launching kernels. Only this file turns thread and block numbers into indices, always in 64 bits.
// A grid has a bounded size, and each kernel strides over it until its work is done.
#pragma once

#include <bit>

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

// The job stays in parameter space even where it indexes its own arrays. Asking for only two
// resident blocks keeps the assembler from spilling registers to fit more.
template <int kTeam, class Job>
__global__ void __launch_bounds__(kBlockThreads, 2)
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

// Neighbouring elements that move in one aligned access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T item[kCount];
};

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
