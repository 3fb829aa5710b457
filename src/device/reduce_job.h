// The arguments of a reduction, which combines the elements along an axis, a piece at a time.
#pragma once

#include "device/elements.h"

namespace widend {

// A Reducer has these members. The order of its steps is up to the device, but depends on the shape
// alone.
//   Accumulator start(index_t index)     An empty total, for element `index` of (outer, inner).
//   Accumulator add(Accumulator, Compute<T>)
//   static Accumulator merge(Accumulator, Accumulator)
//   static result(Accumulator)           A number, which is cast to the output's dtype.
//   Totals                               The class that has all of them but `add`. Reducers that
//                                        share it share its loops, which shortens the build.
// This base of a Totals is for a total that is its own result.
template <class Self, class Total>
struct PlainTotals {
  using Totals = Self;
  using Accumulator = Total;

  WIDEND_INLINE static Total result(Total total) { return total; }
};

template <class Total>
struct Sums : PlainTotals<Sums<Total>, Total> {
  WIDEND_INLINE static Total start(index_t) { return 0; }
  WIDEND_INLINE static Total merge(Total a, Total b) { return a + b; }
};

template <class T>
struct Adding : Sums<Wide<T>> {
  WIDEND_INLINE static Wide<T> add(Wide<T> total, Compute<T> x) { return total + cast<Wide<T>>(x); }
};

// Reduces (outer, length, inner) into (outer, pieces, inner). An empty axis has one piece.
struct ReduceJob {
  Writer out;
  const std::byte* in;
  index_t outer, length, inner, piece, pieces;

  ReduceJob(const Array& to, const Array& from, index_t piece)
      : out(to),
        in(from.data()),
        outer(from.shape()[0]),
        length(from.shape()[1]),
        inner(from.shape()[2]),
        piece(min(piece, max(length, 1))),
        pieces(max(1, ceil_div(length, piece))) {}
};

}  // namespace widend
