// Several neighbouring columns as one value, whatever type stores them.
#pragma once

#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {

// One lane is a plain number: compilers pass vectors of one through integer registers.
template <class T, index_t kLanes>
using Lanes = std::conditional_t<kLanes == 1, T, Vector<T, kLanes>>;

// Loops over scattered rows take the widest vectors: the fewer instructions a row needs, the more
// rows the processor waits for at once.
#ifdef __AVX512F__
inline constexpr index_t kLanesBytes = 64;
#else
inline constexpr index_t kLanesBytes = kVectorBytes;
#endif

template <class T>
inline constexpr index_t kLanesOf = kLanesBytes / sizeof(T);

template <index_t kLanes, class T>
WIDEND_INLINE Lanes<Compute<T>, kLanes> load_lanes(const T* from) {
  using V = Lanes<Compute<T>, kLanes>;
  if constexpr (!kIsHalf<T>) {
    return load<V>(from);
#ifdef __AVX512F__
  } else if constexpr (std::is_same_v<T, float16> && kLanes == 16) {
    return _mm512_maskz_cvtph_ps(kEveryLane, load<__m256i>(from));
  } else if constexpr (kLanes == 16) {
    const auto wide = _mm512_maskz_cvtepu16_epi32(kEveryLane, load<__m256i>(from));
    return bits_as<V>(bits_as<Vector<std::uint32_t, 16>>(wide) << 16);
#endif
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

template <index_t kLanes, class T>
WIDEND_INLINE Lanes<double, kLanes> load_as_doubles(const T* from) {
  if constexpr (kLanes == 1 || std::is_same_v<T, double>) {
    return load_lanes<kLanes>(from);
#ifdef __AVX512F__
  } else if constexpr (kLanes == 8) {
    return _mm512_maskz_cvtps_pd(0xff, load<__m256>(from));
#endif
#ifdef __AVX2__
  } else if constexpr (kLanes == 4) {
    return _mm256_cvtps_pd(load<__m128>(from));
#endif
  } else {
    return __builtin_convertvector(load_lanes<kLanes>(from), Lanes<double, kLanes>);
  }
}

template <class T, class V>
WIDEND_INLINE void store_lanes(T* to, V value) {
  Compute<T> values[sizeof(V) / sizeof(Compute<T>)];
  store(values, value);
  kIsHalf<T> ? convert_run(to, values, sizeof values / sizeof values[0]) : store(to, value);
}

template <class T, index_t kLanes>
WIDEND_INLINE Vector<T, kLanes / 2> add_halves(Vector<T, kLanes> x) {
  return [&]<int... kAt>(std::integer_sequence<int, kAt...>) {
    return __builtin_shufflevector(x, x, kAt...) +
           __builtin_shufflevector(x, x, kLanes / 2 + kAt...);
  }(std::make_integer_sequence<int, kLanes / 2>());
}

template <class V>
WIDEND_INLINE V sqrt_lanes(V x) {
  if constexpr (std::is_same_v<V, float>) {
    return __builtin_sqrtf(x);
  } else if constexpr (std::is_same_v<V, double>) {
    return __builtin_sqrt(x);
#ifdef __AVX512F__
  } else if constexpr (std::is_same_v<V, Vector<float, 16>>) {
    return _mm512_maskz_sqrt_ps(kEveryLane, x);
  } else if constexpr (std::is_same_v<V, Vector<double, 8>>) {
    return _mm512_maskz_sqrt_pd(0xff, x);
#endif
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

// Calls body<kCount>() for a `count` from 1 to kMost.
template <index_t kMost, class Body>
WIDEND_INLINE void with_count(index_t count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

// Covers a row with tiles that fit in registers, and calls body<lanes, vectors>(column, columns) on
// each. A tile's last vector ends at its last column and may overlap others, so there is no tail.
template <index_t kLanes, index_t kMostVectors, class Body>
WIDEND_INLINE void for_each_tile(index_t width, const Body& body) {
  if constexpr (kLanes > 1) {
    if (width < kLanes) {
      return for_each_tile<(kLanes > 4 ? kLanes / 2 : 1), (kLanes > 4 ? 2 : kLanes - 1)>(width,
                                                                                         body);
    }
  }
  for (index_t done = 0; done < width; done += kMostVectors * kLanes) {
    const index_t column = min(done, width - kLanes);
    const index_t columns = min(kMostVectors * kLanes, width - column);
    with_count<kMostVectors>(ceil_div(columns, kLanes), [&]<index_t kVectors>() {
      body.template operator()<kLanes, kVectors>(column, columns);
    });
  }
}

}  // namespace widend::cpu::WIDEND_ISA
