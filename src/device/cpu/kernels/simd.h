// Vectors of this instruction set, and the few operations that need its intrinsics.
#pragma once

#include <cstring>

#include "device/cpu/kernels/entry.h"
#include "device/cpu/prefetch.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace widend::cpu::WIDEND_ISA {

#ifdef __AVX2__
inline constexpr index_t kVectorBytes = 32;
#else
inline constexpr index_t kVectorBytes = 16;
#endif

// The unmasked AVX-512 intrinsics make GCC 12 warn of an uninitialised value.
inline constexpr std::uint16_t kEveryLane = 0xffff;

template <class T, index_t kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};
template <class T, index_t kLanes>
using Vector = typename VectorOf<T, kLanes>::Type;

using Bytes = Vector<long long, kVectorBytes / 8>;

template <class V>
WIDEND_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
WIDEND_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// Interleaves the lanes of the first half of the vectors with those of the second, log2(kCount)
// times. Each round moves one bit of the vector's number into the lane's, so a square is
// transposed.
template <int... kLane, class V, int kCount>
WIDEND_INLINE void interleave(V (&v)[kCount]) {
  constexpr int kWidth = sizeof...(kLane);
  WIDEND_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    V next[kCount];
    WIDEND_UNROLL
    for (int r = 0; r < kCount / 2; ++r) {
      const V a = v[r], b = v[r + kCount / 2];
      next[2 * r] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kWidth)...);
      next[2 * r + 1] =
          __builtin_shufflevector(a, b, ((kWidth + kLane) / 2 + kLane % 2 * kWidth)...);
    }
    WIDEND_UNROLL
    for (int r = 0; r < kCount; ++r) v[r] = next[r];
  }
}

// Writes an aligned vector past the caches. Call `finish_streaming` before anything reads it.
WIDEND_INLINE void stream(void* to, Bytes value) {
#if defined(__AVX2__)
  _mm256_stream_si256(static_cast<__m256i*>(to), value);
#elif defined(__x86_64__)
  _mm_stream_si128(static_cast<__m128i*>(to), value);
#else
  store(to, value);
#endif
}

WIDEND_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// to[i] = cast(from[i]).
template <class To, class From>
WIDEND_INLINE void convert_run(To* __restrict to, const From* __restrict from, index_t count) {
  index_t i = 0;
#ifdef __AVX512F__
  if constexpr (std::is_same_v<From, float16> && std::is_same_v<To, float>) {
    for (; i + 16 <= count; i += 16) {
      store(to + i, _mm512_maskz_cvtph_ps(kEveryLane, load<__m256i>(from + i)));
    }
  } else if constexpr (std::is_same_v<To, float16> && std::is_same_v<From, float>) {
    for (; i + 16 <= count; i += 16) {
      store(to + i,
            _mm512_maskz_cvtps_ph(kEveryLane, load<__m512>(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
#ifdef __F16C__
  if constexpr (std::is_same_v<From, float16> && std::is_floating_point_v<To>) {
    for (; i + 8 <= count; i += 8) {
      const Vector<float, 8> wide = _mm256_cvtph_ps(load<__m128i>(from + i));
      for (int lane = 0; lane < 8; ++lane) to[i + lane] = wide[lane];
    }
  } else if constexpr (std::is_same_v<To, float16> && std::is_same_v<From, float>) {
    for (; i + 8 <= count; i += 8) {
      store(to + i, _mm256_cvtps_ph(load<__m256>(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  WIDEND_KEEP_LOOP
  for (; i < count; ++i) to[i] = cast<To>(from[i]);
}

}  // namespace widend::cpu::WIDEND_ISA
