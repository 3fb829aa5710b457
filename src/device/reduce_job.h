// The arguments of a reduction, which combines the elements along an axis, a piece at a time.
#pragma once

#include "device/elements.h"

namespace widend {

// A Reducer has these members. The order of its steps is up to the device, but depends on the shape
// alone.
//   Accumulator start(index_t index)     An empty total, for element `index` of (outer, inner).
//   Accumulator add(Accumulator, Compute<T>)
//   Accumulator merge(Accumulator, Accumulator)
//   result(Accumulator)                  A number, which is cast to the output's dtype.
// This base is for a total that is its own result.
struct PlainReducer {
  template <class Accumulator>
  WIDEND_INLINE static Accumulator result(Accumulator total) {
    return total;
  }
};

template <class T>
struct Adding : PlainReducer {
  using Accumulator = Wide<T>;

  WIDEND_INLINE static Accumulator start(index_t) { return 0; }
  WIDEND_INLINE static Accumulator add(Accumulator total, Compute<T> x) {
    return total + cast<Accumulator>(x);
  }
  WIDEND_INLINE static Accumulator merge(Accumulator a, Accumulator b) { return a + b; }
};

// Reduces (outer, length, inner) into (outer, pieces, inner). An empty axis has one piece.
template <class T>
struct ReduceJob {
  Writer out;
  const T* in;
  index_t outer, length, inner, piece, pieces;

  ReduceJob(const Array& to, const Array& from, index_t piece)
      : out(to),
        in(from.data<T>()),
        outer(from.shape()[0]),
        length(from.shape()[1]),
        inner(from.shape()[2]),
        piece(min(piece, max(length, 1))),
        pieces(max(1, ceil_div(length, piece))) {}
};

}  // namespace widend
