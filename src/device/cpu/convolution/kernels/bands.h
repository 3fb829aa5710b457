// Copying a band of an image, in either layout, to and from vectors of neighbouring channels.
#pragma once

#include "device/cpu/convolution/kernels/entry.h"
#include "device/cpu/kernels/floats.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

constexpr index_t kPixelsAhead = 24;

using Four = Vector<float, 4>;
constexpr auto kEachLane = std::make_integer_sequence<int, kFloatLanes>();

WIDEND_INLINE Floats* as_vectors(float* room) {
  return reinterpret_cast<Floats*>(room + (-reinterpret_cast<std::uintptr_t>(room) % 64) / 4);
}

WIDEND_INLINE Floats load_first(const float* from, index_t lanes) {
  if (lanes >= kFloatLanes) [[likely]]
    return load<Floats>(from);
  float values[kFloatLanes] = {};
  WIDEND_KEEP_LOOP
  for (index_t k = 0; k < lanes; ++k) values[k] = from[k];
  return load<Floats>(values);
}

WIDEND_INLINE void store_first(float* to, Floats vector, index_t lanes) {
  if (lanes >= kFloatLanes) [[likely]]
    return store(to, vector);
  float values[kFloatLanes];
  store(values, vector);
  WIDEND_KEEP_LOOP
  for (index_t k = 0; k < lanes; ++k) to[k] = values[k];
}

// NaN stays NaN.
WIDEND_INLINE Floats clamped(Floats x, Floats low, Floats high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

// Transposes each 4 x 4 square of four vectors. No shuffle crosses 128 bits.
template <int... kLane>
WIDEND_INLINE void transpose_fours(Floats (&v)[4], std::integer_sequence<int, kLane...>) {
  WIDEND_UNROLL
  for (int round = 0; round < 2; ++round) {
    Floats next[4];
    WIDEND_UNROLL
    for (int r = 0; r < 2; ++r) {
      next[2 * r] = __builtin_shufflevector(
          v[r], v[r + 2], (kLane / 4 * 4 + kLane % 4 / 2 + kLane % 2 * int{kFloatLanes})...);
      next[2 * r + 1] = __builtin_shufflevector(
          v[r], v[r + 2], (kLane / 4 * 4 + 2 + kLane % 4 / 2 + kLane % 2 * int{kFloatLanes})...);
    }
    WIDEND_UNROLL
    for (int r = 0; r < 4; ++r) v[r] = next[r];
  }
}

// Four elements from each of some places that are `stride` apart.
WIDEND_INLINE Floats load_fours(const float* from, [[maybe_unused]] index_t stride) {
#ifdef __AVX512F__
  Floats all = _mm512_maskz_broadcast_f32x4(kEveryLane, load<Four>(from));
  all = _mm512_insertf32x4(all, load<Four>(from + stride), 1);
  all = _mm512_insertf32x4(all, load<Four>(from + 2 * stride), 2);
  return _mm512_insertf32x4(all, load<Four>(from + 3 * stride), 3);
#elif defined(__AVX2__)
  return _mm256_loadu2_m128(from + stride, from);
#else
  return load<Four>(from);
#endif
}

template <int... kLane>
WIDEND_INLINE void store_fours(float* to, index_t stride, Floats all,
                               std::integer_sequence<int, kLane...>) {
  (store(to + kLane * stride, Four(__builtin_shufflevector(all, all, 4 * kLane, 4 * kLane + 1,
                                                           4 * kLane + 2, 4 * kLane + 3))),
   ...);
}

// to[i * step][lane] = from[lane * stride + i], and 0 in the other lanes.
WIDEND_INLINE void gather_lanes(Floats* to, index_t step, const float* from, index_t stride,
                                index_t lanes, index_t count) {
  if (stride == 1 && count == 1) return void(*to = load_first(from, lanes));
  if (const index_t used = min(lanes, kFloatLanes); used < kFloatLanes || count < 4) {
    for (index_t i = 0; i < count; ++i) {
      float* const target = reinterpret_cast<float*>(to + i * step);
      store(target, Floats{});
      WIDEND_KEEP_LOOP
      for (index_t k = 0; k < used; ++k) target[k] = from[k * stride + i];
    }
    return;
  }
  for (index_t done = 0; done < count; done += 4) {
    const index_t i = min(done, count - 4);
    Floats v[4];
    WIDEND_UNROLL
    for (index_t k = 0; k < 4; ++k) v[k] = load_fours(from + k * stride + i, 4 * stride);
    transpose_fours(v, kEachLane);
    WIDEND_UNROLL
    for (index_t k = 0; k < 4; ++k) to[(i + k) * step] = v[k];
  }
}

// The reverse, of finish(from[i * step]).
template <class Finish>
WIDEND_INLINE void scatter_lanes(float* to, index_t stride, index_t lanes, const Floats* from,
                                 index_t step, index_t count, const Finish& finish) {
  if (const index_t used = min(lanes, kFloatLanes); used < kFloatLanes || count < 4) {
    for (index_t i = 0; i < count; ++i) {
      float values[kFloatLanes];
      store(values, finish(from[i * step]));
      WIDEND_KEEP_LOOP
      for (index_t k = 0; k < used; ++k) to[k * stride + i] = values[k];
    }
    return;
  }
  for (index_t done = 0; done < count; done += 4) {
    const index_t i = min(done, count - 4);
    Floats v[4];
    WIDEND_UNROLL
    for (index_t k = 0; k < 4; ++k) v[k] = finish(from[(i + k) * step]);
    transpose_fours(v, kEachLane);
    WIDEND_UNROLL
    for (index_t k = 0; k < 4; ++k) {
      store_fours(to + k * stride + i, 4 * stride, v[k],
                  std::make_integer_sequence<int, kFloatLanes / 4>());
    }
  }
}

WIDEND_INLINE index_t offset_of(const Images& images, const Band& band, index_t channel,
                                index_t y) {
  return images.channels_last
             ? (band.sample * images.height + y) * images.width * images.channels + channel
             : ((band.sample * images.channels + channel) * images.height + y) * images.width;
}

// Each lane is a stream of its own, too short for the hardware to follow.
WIDEND_INLINE void prefetch_lanes(const float* row, index_t plane, index_t count) {
  for (index_t k = 0; k < kFloatLanes; ++k) {
    WIDEND_KEEP_LOOP
    for (index_t i = 0; i < count; i += kLine / 4)
      prefetch(reinterpret_cast<const std::byte*>(row + k * plane + i));
  }
}

// Into (band.rows, pitch, the band's vectors), from column `left` on, with zeros outside the image.
[[gnu::noinline]] void read_band(Floats* to, const Images& from, const Band& band, index_t left,
                                 index_t pitch) {
  const index_t vectors = ceil_div(band.channels, kFloatLanes), plane = from.height * from.width;
  const index_t first = min(max(-left, 0), pitch), last = max(first, min(pitch, from.width - left));
  const index_t top = min(max(-band.row, 0), band.rows);
  const index_t bottom = max(top, min(band.rows, from.height - band.row));
  const auto clear = [&](index_t begin, index_t end) {
    WIDEND_KEEP_LOOP
    for (index_t i = begin * vectors; i < end * vectors; ++i) {
      to[i] = Floats{};
      asm volatile("");  // A border is too short for the call of memset that this would become.
    }
  };
  clear(0, top * pitch);
  for (index_t r = top; r < bottom; ++r)
    clear(r * pitch, r * pitch + first), clear(r * pitch + last, (r + 1) * pitch);
  clear(bottom * pitch, band.rows * pitch);
  for (index_t v = 0; v < vectors && !from.channels_last; ++v) {
    const index_t channel = v * kFloatLanes;
    for (index_t r = top; r < bottom; ++r) {
      const float* const row =
          from.data + offset_of(from, band, band.channel + channel, band.row + r);
      if (from.width >= kLine / 4) prefetch_lanes(row + kFloatLanes * plane, plane, from.width);
      gather_lanes(to + (r * pitch + first) * vectors + v, vectors, row + left + first, plane,
                   band.channels - channel, last - first);
    }
  }
  for (index_t r = top; r < bottom && from.channels_last; ++r) {
    const float* const row = from.data + offset_of(from, band, band.channel, band.row + r);
    for (index_t x = first; x < last; ++x) {
      for (index_t c = 0; c < band.channels; c += kLine / 4)
        prefetch(reinterpret_cast<const std::byte*>(row +
                                                    (left + x + kPixelsAhead) * from.channels + c));
      for (index_t v = 0; v < vectors; ++v) {
        to[(r * pitch + x) * vectors + v] = load_first(
            row + (left + x) * from.channels + v * kFloatLanes, band.channels - v * kFloatLanes);
      }
    }
  }
}

// The reverse, for whole rows of the image.
[[gnu::noinline]] void write_band(const Images& to, const Band& band, const Floats* from,
                                  index_t pitch, const Epilogue& epilogue) {
  const index_t vectors = ceil_div(band.channels, kFloatLanes), plane = to.height * to.width;
  const Floats low = in_every_lane(epilogue.low), high = in_every_lane(epilogue.high);
  const float* const residual = epilogue.residual;
  const auto bias_of = [&](index_t channel) {
    return epilogue.bias
               ? load_first(epilogue.bias + band.channel + channel, band.channels - channel)
               : in_every_lane(-0.f);
  };
  for (index_t v = 0; v < vectors && !to.channels_last; ++v) {
    const index_t channel = v * kFloatLanes;
    const Floats bias = bias_of(channel);
    for (index_t r = 0; r < band.rows; ++r) {
      float* const row = to.data + offset_of(to, band, band.channel + channel, band.row + r);
      if (to.width >= kLine / 4) prefetch_lanes(row + kFloatLanes * plane, plane, to.width);
      scatter_lanes(row, plane, band.channels - channel, from + r * pitch * vectors + v, vectors,
                    to.width, [&](Floats x) { return x + bias; });
    }
  }
  for (index_t r = 0; r < band.rows && to.channels_last; ++r) {
    index_t at = offset_of(to, band, band.channel, band.row + r);
    for (index_t x = 0; x < to.width; ++x, at += to.channels) {
      for (index_t c = 0; c < band.channels; c += kLine / 4) {
        const index_t coming = at + kPixelsAhead * to.channels + c;
        prefetch(reinterpret_cast<const std::byte*>(to.data + coming));
        if (residual) prefetch(reinterpret_cast<const std::byte*>(residual + coming));
      }
      for (index_t v = 0; v < vectors; ++v) {
        const index_t channel = v * kFloatLanes, lanes = band.channels - channel;
        Floats sum = from[(r * pitch + x) * vectors + v] + bias_of(channel);
        if (residual) sum += load_first(residual + at + channel, lanes);
        store_first(to.data + at + channel, clamped(sum, low, high), lanes);
      }
    }
  }
}

}  // namespace
}  // namespace widend::cpu::WIDEND_ISA
