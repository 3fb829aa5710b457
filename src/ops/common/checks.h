// Checks of arguments that several families make.
#pragma once

#include <optional>

#include "core/dtype_traits.h"
#include "widend/array.h"

namespace widend {

inline void require_same_dtype(const Spec& a, std::string_view a_name, const Spec& b,
                               std::string_view b_name) {
  if (a.dtype != b.dtype) {
    fail(ErrorKind::type, "`", a_name, "` is ", a.dtype, " but `", b_name, "` is ", b.dtype,
         "; convert one of them with astype");
  }
}

inline void require_same_shape(const Spec& a, std::string_view a_name, const Spec& b,
                               std::string_view b_name) {
  if (a.shape != b.shape) {
    fail(ErrorKind::value, "`", a_name, "` has shape ", a.shape, " but `", b_name, "` has shape ",
         b.shape);
  }
}

inline void require_shape(const Spec& array, std::string_view name, const Shape& shape) {
  if (array.shape != shape) {
    fail(ErrorKind::value, "`", name, "` has shape ", array.shape, ", but must have shape ", shape);
  }
}

inline void require_rank(const Spec& array, std::string_view name, index_t least,
                         index_t most = kMaxRank) {
  if (const index_t rank = array.shape.rank(); rank < least || rank > most) {
    fail(ErrorKind::value, "`", name, "` has shape ", array.shape, ", but must have ", least,
         most == kMaxRank ? " or more"
         : most > least   ? cat(" to ", most)
                          : "",
         " axes");
  }
}

inline void require_at_least(index_t least, index_t value, std::string_view name) {
  if (value < least)
    fail(ErrorKind::value, "`", name, "` must be at least ", least, ", not ", value);
}

// Throws unless an array of `dtype` can be filled with `value`. Any number converts to bool.
inline void require_fill_value(DType dtype, const Scalar& value) {
  if (dtype != DType::boolean) require_held(part_dtype(dtype), value);
}

// Throws unless the parameter `name`, which is `count`, says how many arrays there are.
inline void require_array_count(std::string_view name, index_t count, Specs arrays) {
  if (count != std::ssize(arrays)) {
    fail(ErrorKind::value, "`", name, "` is ", count, ", but there are ", arrays.size(), " arrays");
  }
}

// The last input, which must be given exactly if it is `wanted`. `when` says when that is.
inline const Spec* optional_input(Specs inputs, index_t position, bool wanted,
                                  std::string_view name, std::string_view when) {
  if (std::ssize(inputs) != position + wanted) {
    fail(ErrorKind::type, "`", name, "` must be given with ", when, ", and only then");
  }
  return wanted ? &inputs[position] : nullptr;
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

// The other axes keep their order.
inline Shape with_axis_moved(const Shape& shape, index_t from, index_t to) {
  const index_t source = shape.normalize_axis(from), target = shape.normalize_axis(to);
  return with_new_axis(shape.slice(0, source) + shape.slice(source + 1), target, shape[source]);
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
