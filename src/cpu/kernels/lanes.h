// Several neighbouring columns as one value, whatever type stores them.
#pragma once

#include "cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {

// One lane is a plain number: compilers pass vectors of one through integer registers.
template <class T, index_t kLanes>
using Lanes = std::conditional_t<kLanes == 1, T, Vector<T, kLanes>>;

template <class T>
inline constexpr index_t kLanesOf = kVectorBytes / sizeof(T);

template <index_t kLanes, class T>
WIDEND_INLINE Lanes<Compute<T>, kLanes> load_lanes(const T* from) {
  using V = Lanes<Compute<T>, kLanes>;
  if constexpr (!kIsHalf<T>) {
    return load<V>(from);
#ifdef __AVX2__
  } else if constexpr (std::is_same_v<T, float16> && kLanes == 8) {
    return _mm256_cvtph_ps(load<__m128i>(from));
  } else if constexpr (std::is_same_v<T, float16> && kLanes == 4) {
    return _mm_cvtph_ps(_mm_cvtsi64_si128(load<long long>(from)));
  } else if constexpr (std::is_same_v<T, float16>) {
    return _cvtsh_ss(from->bits);
  } else if constexpr (kLanes == 8) {
    return bits_as<V>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load<__m128i>(from)), 16));
#endif
  } else {
    float values[kLanes];
    for (index_t i = 0; i < kLanes; ++i) values[i] = from[i].value();
    return load<V>(values);
  }
}

template <class T, class V>
WIDEND_INLINE void store_lanes(T* to, V value) {
  Compute<T> values[sizeof(V) / sizeof(Compute<T>)];
  store(values, value);
  kIsHalf<T> ? convert_run(to, values, sizeof values / sizeof values[0]) : store(to, value);
}

// Numbers of kBits each, from the low end of `packed`.
template <index_t kLanes, int kBits>
WIDEND_INLINE Lanes<float, kLanes> unpack_lanes(std::uint64_t packed) {
  if constexpr (kLanes == 1) {
    return static_cast<float>(static_cast<int>(packed & ((1 << kBits) - 1)));
#ifdef __AVX2__
  } else if constexpr (kLanes == 8 && kBits == 8) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(packed)));
#endif
  } else {
    using Ints = Vector<std::int32_t, kLanes>;
    Ints shifts;
    for (int i = 0; i < kLanes; ++i) shifts[i] = i * kBits;
    const Ints codes = (Ints{} + static_cast<std::int32_t>(packed)) >> shifts & ((1 << kBits) - 1);
    return __builtin_convertvector(codes, Lanes<float, kLanes>);
  }
}

template <class V>
WIDEND_INLINE V sqrt_lanes(V x) {
  if constexpr (std::is_same_v<V, float>) {
    return __builtin_sqrtf(x);
  } else if constexpr (std::is_same_v<V, double>) {
    return __builtin_sqrt(x);
#ifdef __AVX2__
  } else if constexpr (std::is_same_v<V, Vector<float, 8>>) {
    return _mm256_sqrt_ps(x);
  } else if constexpr (std::is_same_v<V, Vector<double, 4>>) {
    return _mm256_sqrt_pd(x);
#endif
#ifdef __x86_64__
  } else if constexpr (std::is_same_v<V, Vector<float, 4>>) {
    return _mm_sqrt_ps(x);
#endif
  } else {
    for (std::size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = sqrt_lanes(+x[i]);
    return x;
  }
}

}  // namespace widend::cpu::WIDEND_ISA
