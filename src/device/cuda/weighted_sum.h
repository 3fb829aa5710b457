// One thread's share of a weighted segment sum: a few columns of one segment, added in the CPU's
// order. Neighbouring threads should take neighbouring columns.
#pragma once

#include "device/cuda/launch.h"
#include "device/weighted_sum.h"

namespace widend::cuda {

// How many columns of a float type a thread takes, if the width is a multiple of that.
template <class Stored>
inline constexpr int kPackedColumns = sizeof(Stored) == 8 ? 2 : 4;

template <int kCount, class Stored>
__device__ __forceinline__ Pack<Compute<Stored>, kCount> weighted_columns(const Stored* columns,
                                                                          Compute<Stored> weight) {
  const auto stored = *reinterpret_cast<const Pack<Stored, kCount>*>(columns);
  Pack<Compute<Stored>, kCount> values;
  WIDEND_UNROLL
  for (int k = 0; k < kCount; ++k) values.item[k] = weight * cast<Compute<Stored>>(stored.item[k]);
  return values;
}

template <class T, int kCount>
struct WeightedSum {
  using Columns = Pack<T, kCount>;

  double total[kCount] = {};
  index_t length;

  // Adds term(at), which gives Columns, for each position in [first, last).
  template <class Term>
  __device__ __forceinline__ WeightedSum(index_t first, index_t last, const Term& term)
      : length(max(last - first, 1)) {
    WIDEND_DO_NOT_UNROLL
    for (index_t at = first; at < last; at += kPieceTerms) {
      const Columns piece = sum_piece(at, min(last, at + kPieceTerms), term);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) total[k] += piece.item[k];
    }
  }

  template <class Term>
  __device__ __forceinline__ static Columns sum_piece(index_t at, index_t end, const Term& term) {
    constexpr int kInFlight = 4;
    Columns sums{};
    WIDEND_DO_NOT_UNROLL
    for (; at < end; at += kInFlight) {
      Columns terms[kInFlight];
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) terms[i] = at + i < end ? term(at + i) : Columns{};
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        WIDEND_UNROLL
        for (int k = 0; k < kCount; ++k) sums.item[k] += terms[i].item[k];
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
      result.item[k] = length > kPieceTerms
                           ? cast<To>(total[k] / segment_divisor<double>(mode, length))
                           : cast<To>(static_cast<T>(total[k]) / segment_divisor<T>(mode, length));
    }
    static_cast<Pack<To, kCount>*>(out)[i] = result;
  }
};

}  // namespace widend::cuda
