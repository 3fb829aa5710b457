// Weighted sums of rows at scattered addresses. A segment's sum stays in registers, for a tile of
// up to eight vectors of columns at a time, and each row that is added prefetches a later one.
//
// It adds in the working dtype, unlike the kernels in sums.cc: widening every term to double would
// make a lookup in a cached table take nearly twice as long.
//
// A Reader decodes one row. It is made from the row's address and width, and has:
//   Out                        The type of a rounded sum.
//   kBits                      The size of a stored column.
//   at<kLanes>(column)         That many columns, in the working dtype.
//   bytes_through(end, width)  How far into the row it reads for the columns before `end`.
#pragma once

#include "device/cpu/kernels/lanes.h"

namespace widend::cpu::WIDEND_ISA {

// No instruction rounds to bfloat16, and the loop that does is not vectorised inside a tile.
[[gnu::noinline, gnu::flatten]] inline void round_sums(bfloat16* out, const float* sums,
                                                       index_t count) {
  convert_run(out, sums, count);
}

// Sums columns [column, column + columns) of segments [first, last): see for_each_tile.
template <class Reader, index_t kLanes, index_t kVectors>
[[gnu::noinline, gnu::flatten]] void sum_weighted_tile(const WeightedSums& job, index_t first,
                                                       index_t last, index_t column,
                                                       index_t columns) {
  using Out = typename Reader::Out;
  using T = Compute<Out>;
  constexpr index_t kLines = ceil_div(kLanes * kVectors * Reader::kBits, 8 * kLine);
  const auto column_of = [=](index_t k) {
    return column + (k < kVectors - 1 ? k * kLanes : columns - kLanes);
  };
  const index_t width = job.width, first_byte = column * Reader::kBits / 8;
  const index_t last_byte = Reader::bytes_through(column + columns, width) - 1;
  const auto prefetch_tile = [=](const std::byte* row) {
    WIDEND_UNROLL
    for (index_t k = 0; k < kLines; ++k) prefetch(row + first_byte + k * kLine);
    prefetch(row + last_byte);
  };
  constexpr index_t kAhead = min(kRowLookahead, 64 / kLines);
  const std::byte* const* rows = job.rows;
  for (index_t i = 0; first == 0 && i < kAhead; ++i) prefetch_tile(rows[i]);

  const T* const weights = static_cast<const T*>(job.weights);
  const SegmentMode mode = job.mode;
  const index_t out_size = job.unrounded ? sizeof(T) : sizeof(Out);
  index_t segment = first, i = job.bounds[first] - job.bounds[0];
  // A prefetch that misses the TLB holds up what follows it, and only a loop this short lets
  // several of those overlap.
  if constexpr (!kIsHalf<Out>) {
    const index_t* const ends = job.bounds + 1;
    const index_t stride = job.stride, base = job.bounds[0] + 1;
    Out* out = static_cast<Out*>(job.out) + segment * stride;
    for (; !weights && segment < last && ends[segment] == base + i; ++segment, ++i, out += stride) {
      prefetch_tile(rows[i + kAhead]);
      const Reader row(rows[i], width);
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k)
        store_lanes(out + column_of(k), T{} + row.template at<kLanes>(column_of(k)));
    }
  }
  for (; segment < last; ++segment) {
    const index_t length = job.bounds[segment + 1] - job.bounds[segment], end = i + length;
    std::byte* const out = static_cast<std::byte*>(job.out) + segment * job.stride * out_size;
    for (index_t at = 0; at < kLanes * kVectors * index_t{sizeof(Out)}; at += kLine) {
      prefetch(out + (2 * job.stride + column) * out_size + at);
    }
    Lanes<T, kLanes> sums[kVectors] = {};
    const auto add = [&](auto weighted) {
      for (; i < end; ++i) {
        prefetch_tile(rows[i + kAhead]);
        const Reader row(rows[i], width);
        WIDEND_UNROLL
        for (index_t k = 0; k < kVectors; ++k)
          sums[k] += weighted(row.template at<kLanes>(column_of(k)));
      }
    };
    weights ? add([&](auto x) { return weights[i] * x; }) : add([](auto x) { return x; });
    if (mode != SegmentMode::sum && length > 1) {
      const T divisor = segment_divisor<T>(mode, length);
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) sums[k] /= divisor;
    }
    const auto write = [&]<class To>(To* tile) {
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) store_lanes(tile + (column_of(k) - column), sums[k]);
    };
    if (!kIsHalf<Out> || job.unrounded) {
      write(reinterpret_cast<T*>(out) + column);
    } else if constexpr (std::is_same_v<Out, bfloat16> && kLanes > 4) {
      T unrounded[kLanes * kVectors];
      write(unrounded);
      round_sums(reinterpret_cast<Out*>(out) + column, unrounded, columns);
    } else {
      write(reinterpret_cast<Out*>(out) + column);
    }
  }
}

template <class Reader>
void sum_weighted_rows(const WeightedSums& job) {
  constexpr index_t kWidest = kLanesOf<Compute<typename Reader::Out>>, kMostVectors = 8;
  // Rows of several tiles are taken a few at a time, while their pages are still open in memory.
  const index_t at_once = job.width > kWidest * kMostVectors ? 16 : INT64_MAX;
  for (index_t first = 0, last; first < job.segments; first = last) {
    for (last = first + 1; last < job.segments && job.bounds[last] - job.bounds[first] < at_once;)
      ++last;
    const auto tile = [&]<index_t kLanes, index_t kVectors>(index_t column, index_t columns) {
      sum_weighted_tile<Reader, kLanes, kVectors>(job, first, last, column, columns);
    };
    for_each_tile<kWidest, kMostVectors>(job.width, tile);
  }
}

}  // namespace widend::cpu::WIDEND_ISA
