// The vectors in which products and convolutions compute.
#pragma once

#include "device/cpu/kernels/lanes.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace widend::cpu::WIDEND_ISA {

inline constexpr index_t kFloatLanes = kLanesOf<float>;
using Floats = Vector<float, kFloatLanes>;
using LaneMask = Vector<std::int32_t, kFloatLanes>;

// Six rows of sums, and the vectors of one step, must fit in the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr index_t kPanelVectors = 4;
#else
inline constexpr index_t kPanelVectors = 2;
#endif
inline constexpr index_t kPanel = kPanelVectors * kFloatLanes;

WIDEND_INLINE Floats in_every_lane(float value) { return value - Floats{}; }

WIDEND_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#else
  return a * b + sum;
#endif
}

}  // namespace widend::cpu::WIDEND_ISA
