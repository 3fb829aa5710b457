// Which elements of a dense array a slice, a transposition or a broadcast reaches.
#pragma once

#include "widend/array.h"

namespace widend {

// The elements at offset + sum(index[axis] * strides[axis]), for each index within `shape`.
struct StridedView {
  index_t offset = 0;
  Shape shape;
  Shape strides;

  static StridedView all_of(const Shape& shape) { return {0, shape, shape.strides()}; }

  // Only `count` of the positions along an axis, `step` apart from `first`.
  StridedView along(index_t axis, index_t first, index_t count, index_t step = 1) const;

  bool is_contiguous() const;

  // Throws if it reaches outside an array of shape `whole`.
  void check_within(const Shape& whole) const;
};

// Copies between views of one shape, in dense arrays of one dtype and device. The views must have
// no element in common. It is not recorded.
void copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                  const StridedView& from_view);

}  // namespace widend
