// A box, and the strides by which each of several arrays is walked through it.
#pragma once

#include <array>

#include "widend/shape.h"

namespace widend {

// a / b, for a >= 0 and b > 0. GPUs and older CPUs divide 32 bits several times faster than 64.
WIDEND_INLINE index_t quotient(index_t a, index_t b) {
  return (a | b) >> 32 ? a / b : static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
}

// Plain data, so that a kernel can take it as an argument.
template <std::size_t kSides>
struct OffsetCalculator {
  index_t rank = 0;
  index_t extents[kMaxRank];
  index_t strides[kSides][kMaxRank];

  // Axes of one are dropped, and neighbours that every side walks as one are merged. One axis
  // always remains.
  OffsetCalculator(const Shape& shape, const std::array<Shape, kSides>& sides) {
    for (index_t axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) continue;
      bool merges = rank > 0;
      for (std::size_t side = 0; merges && side < kSides; ++side) {
        merges = strides[side][rank - 1] == sides[side][axis] * shape[axis];
      }
      if (!merges) extents[rank++] = 1;
      extents[rank - 1] *= shape[axis];
      for (std::size_t side = 0; side < kSides; ++side) strides[side][rank - 1] = sides[side][axis];
    }
    if (rank > 0) return;
    extents[rank++] = 1;
    for (auto& side : strides) side[0] = 1;
  }

  // Each side's offset for the element at a row-major `position`.
  WIDEND_INLINE void locate(index_t position, index_t (&offsets)[kSides]) const {
    for (std::size_t side = 0; side < kSides; ++side) offsets[side] = 0;
    for (index_t axis = rank - 1; axis > 0; --axis) {
      const index_t rest = quotient(position, extents[axis]),
                    index = position - rest * extents[axis];
      for (std::size_t side = 0; side < kSides; ++side)
        offsets[side] += index * strides[side][axis];
      position = rest;
    }
    for (std::size_t side = 0; side < kSides; ++side) offsets[side] += position * strides[side][0];
  }
};

}  // namespace widend
