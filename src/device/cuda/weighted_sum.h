// One thread's share of a weighted segment sum: a few columns of one segment, added in the CPU's
// order. Neighbouring threads should take neighbouring columns.
#pragma once

#include "device/cuda/launch.h"
#include "device/lookup.h"
#include "device/weighted_sum.h"

namespace widend::cuda {

// Calls body<kCount>() with the number of columns that a thread should take, where rows are aligned
// to `alignment` bytes: 16 bytes of them if that is possible.
template <class Stored, class Body>
void with_packed_columns(index_t alignment, const Body& body) {
  if (alignment >= 16) return body.template operator()<16 / sizeof(Stored)>();
  if constexpr (sizeof(Stored) == 2) {
    if (alignment >= 8) return body.template operator()<4>();
  }
  body.template operator()<1>();
}

// Neighbouring columns of a table of floats. See WeightedSum.
template <class Stored, int kCount>
struct PackedColumns {
  const Stored* first;  // In row 0.
  index_t width;

  __device__ __forceinline__ Pack<Stored, kCount> operator()(index_t row) const {
    return load_pack<kCount>(first + row * width);
  }
};

template <class T, class Id>
struct WeightedIds {
  const Id* ids;
  const T* weights;  // Null for all ones.
  index_t rows;
};

template <class T, int kCount>
struct WeightedSum {
  using Columns = Pack<T, kCount>;

  double total[kCount] = {};
  index_t length;

  // Adds columns(row), which gives a Pack, for each position in [first, last).
  template <class Id, class Load>
  __device__ __forceinline__ WeightedSum(index_t first, index_t last,
                                         const WeightedIds<T, Id>& list, const Load& columns)
      : length(max(last - first, 1)) {
    WIDEND_DO_NOT_UNROLL
    for (index_t at = first; at < last; at += kPieceTerms) {
      const Columns piece = sum_piece(at, min(last, at + kPieceTerms), list, columns);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) total[k] += piece.item[k];
    }
  }

  // No branch stands between the loads, so that they are in flight together: a position past the
  // end reads the last one again. The next ids are read while these rows are on their way.
  template <class Id, class Load>
  __device__ __forceinline__ static Columns sum_piece(index_t at, index_t end,
                                                      const WeightedIds<T, Id>& list,
                                                      const Load& columns) {
    constexpr int kInFlight = 4;
    Columns sums{};
    Id ids[kInFlight];
    const auto read_ids = [&](index_t from) {
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) ids[i] = list.ids[min(from + i, end - 1)];
    };
    read_ids(at);
    WIDEND_DO_NOT_UNROLL
    for (; at < end; at += kInFlight) {
      decltype(columns(0)) rows[kInFlight];
      T weights[kInFlight];
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) rows[i] = columns(IdRule{list.rows}.clipped(ids[i]));
      read_ids(at + kInFlight);
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        weights[i] = list.weights ? list.weights[min(at + i, end - 1)] : 1;
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        WIDEND_UNROLL
        for (int k = 0; k < kCount; ++k) {
          const T term = weights[i] * cast<T>(rows[i].item[k]);
          sums.item[k] += at + i < end ? term : 0;
        }
      }
    }
    return sums;
  }

  // Writes pack `i` of an array of To.
  template <class To>
  __device__ __forceinline__ void write(void* out, index_t i, SegmentMode mode) const {
    Pack<To, kCount> result;
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) {
      result.item[k] = mode == SegmentMode::sum ? cast<To>(total[k])
                       : length > kPieceTerms
                           ? cast<To>(total[k] / segment_divisor<double>(mode, length))
                           : cast<To>(static_cast<T>(total[k]) / segment_divisor<T>(mode, length));
    }
    store_pack(static_cast<To*>(out) + i * kCount, result);
  }
};

}  // namespace widend::cuda
