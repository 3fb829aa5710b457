#include "widend/strided_view.h"

namespace widend {

StridedView StridedView::along(index_t axis, index_t first, index_t count, index_t step) const {
  StridedView part = *this;
  part.offset += count > 0 ? first * strides[axis] : 0;
  part.shape[axis] = count;
  part.strides[axis] *= count > 1 ? step : 1;
  return part;
}

bool StridedView::is_contiguous() const {
  const Shape dense = shape.strides();
  for (index_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

void StridedView::check_within(const Shape& whole) const {
  const bool empty = shape.size() == 0;  // Refuses negative extents before they are used.
  bool inside = shape.rank() == strides.rank();
  index_t lowest = offset, highest = offset;
  for (index_t axis = 0; inside && axis < shape.rank(); ++axis) {
    index_t& end = strides[axis] < 0 ? lowest : highest;
    end = checked_add(end, checked_mul(strides[axis], shape[axis] - 1));
  }
  if (!inside || (!empty && (lowest < 0 || highest >= whole.size()))) {
    fail(ErrorKind::index, "a view of shape ", shape, " leaves an array of shape ", whole);
  }
}

}  // namespace widend
