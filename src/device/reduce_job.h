// The arguments of a fold, which combines the elements along an axis, a piece at a time.
#pragma once

#include "device/elements.h"

namespace widend {

// A Folder has these members. The order of its steps is up to the device, but depends on the shape
// alone.
//   Total start(index_t place)     An empty total, for element `place` of (outer, inner).
//   Total add(Total, Compute<T>)
//   Total merge(Total, Total)
//   result(Total)                  A number, which is cast to the output's dtype.
// This base is for a total that is its own result.
struct PlainFolder {
  template <class Total>
  WIDEND_INLINE static Total result(Total total) {
    return total;
  }
};

template <class T>
struct Adding : PlainFolder {
  using Total = Wide<T>;

  WIDEND_INLINE static Total start(index_t) { return 0; }
  WIDEND_INLINE static Total add(Total total, Compute<T> x) { return total + cast<Total>(x); }
  WIDEND_INLINE static Total merge(Total a, Total b) { return a + b; }
};

// Folds (outer, length, inner) into (outer, pieces, inner). An empty axis has one piece.
template <class T>
struct FoldArguments {
  Writer out;
  const T* in;
  index_t outer, length, inner, piece, pieces;

  FoldArguments(const Array& to, const Array& from, index_t piece)
      : out(to),
        in(from.data<T>()),
        outer(from.shape()[0]),
        length(from.shape()[1]),
        inner(from.shape()[2]),
        piece(lesser(piece, greater(length, 1))),
        pieces(greater(1, ceil_div(length, piece))) {}
};

}  // namespace widend
