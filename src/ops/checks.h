// Checks of arguments that several families make.
#pragma once

#include <optional>

#include "widend/array.h"

namespace widend {

inline void require_same_dtype(const Array& a, std::string_view a_name, const Array& b,
                               std::string_view b_name) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorKind::type, "`", a_name, "` is ", a.dtype(), " but `", b_name, "` is ", b.dtype(),
         "; convert one of them with astype");
  }
}

inline void require_same_shape(const Array& a, std::string_view a_name, const Array& b,
                               std::string_view b_name) {
  if (a.shape() != b.shape()) {
    fail(ErrorKind::value, "`", a_name, "` has shape ", a.shape(), " but `", b_name, "` has shape ",
         b.shape());
  }
}

// As in MXNet, a result that has lost all of its axes has shape (1,).
inline Shape at_least_one_axis(const Shape& shape) { return shape.rank() ? shape : Shape{1}; }

// The extents (before, along, after) an axis; without one, the whole array is a single line.
inline Shape around_or_flat(const Shape& shape, std::optional<index_t> axis) {
  return axis ? shape.around(shape.normalize_axis(*axis)) : Shape{1, shape.size(), 1};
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
