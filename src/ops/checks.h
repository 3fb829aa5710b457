// Checks of arguments that several families make.
#pragma once

#include "widend/array.h"

namespace widend {

inline void require_same_dtype(const Array& a, std::string_view a_name, const Array& b,
                               std::string_view b_name) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorKind::type, "`", a_name, "` is ", a.dtype(), " but `", b_name, "` is ", b.dtype(),
         "; convert one of them with astype");
  }
}

// `shape` with one more axis, which is `axis` of the result.
inline Shape with_new_axis(const Shape& shape, index_t axis, index_t extent) {
  const index_t at = axis < 0 ? axis + shape.rank() + 1 : axis;
  if (at < 0 || at > shape.rank()) {
    fail(ErrorKind::value, "axis ", axis, " is out of range for a new axis of shape ", shape);
  }
  return shape.slice(0, at) + Shape{extent} + shape.slice(at);
}

// `axes` counted from the front. Throws if one is out of range or comes twice.
inline Shape distinct_axes(const Shape& axes, const Shape& shape) {
  Shape result;
  for (index_t axis : axes) {
    if (std::ranges::count(result, shape.normalize_axis(axis)) > 0) {
      fail(ErrorKind::value, "the axes ", axes, " name axis ", axis, " twice");
    }
    result.push_back(shape.normalize_axis(axis));
  }
  return result;
}

}  // namespace widend
