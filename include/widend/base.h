// The index type, and the marks that let one function body serve every device.
#pragma once

#include <cstddef>
#include <cstdint>

// WIDEND_INLINE marks a function that runs inside kernels, on any device. It is always inlined, so
// a copy compiled for one instruction set is never linked into another's caller.
#ifdef __CUDACC__
#define WIDEND_INLINE __host__ __device__ __forceinline__
#else
#define WIDEND_INLINE [[gnu::always_inline]] inline
#endif

// GCC would otherwise write out each iteration that is left after a loop's last whole vector, which
// is much of the time that the loop takes to compile.
#ifdef __clang__
#define WIDEND_KEEP_LOOP
#else
#define WIDEND_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

#ifdef __CUDA_ARCH__
#define WIDEND_UNROLL _Pragma("unroll")
#else
#define WIDEND_UNROLL _Pragma("GCC unroll 16")
#endif

namespace widend {

// Every extent, offset, count, loop variable and integer parameter.
using index_t = std::int64_t;

inline constexpr index_t kKiB = 1024;
inline constexpr index_t kMiB = 1024 * kKiB;

WIDEND_INLINE constexpr index_t ceil_div(index_t a, index_t b) { return a / b + (a % b > 0); }
WIDEND_INLINE constexpr index_t round_up(index_t a, index_t b) { return ceil_div(a, b) * b; }
WIDEND_INLINE constexpr index_t min(index_t a, index_t b) { return a < b ? a : b; }
WIDEND_INLINE constexpr index_t max(index_t a, index_t b) { return a < b ? b : a; }

}  // namespace widend
