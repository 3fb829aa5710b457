// A strided box of an array's elements.
#pragma once

#include "autograd/tape.h"
#include "device/device.h"

namespace widend {

struct Box {
  index_t offset = 0;
  Shape shape;
  Shape strides;

  static Box all_of(const Shape& shape) { return {0, shape, shape.strides()}; }

  // Only `count` of the positions along an axis, `step` apart from `first`.
  Box along(index_t axis, index_t first, index_t count, index_t step = 1) const {
    Box part = *this;
    part.offset += count > 0 ? first * strides[axis] : 0;
    part.shape[axis] = count;
    part.strides[axis] *= count > 1 ? step : 1;
    return part;
  }

  Strided within(const Array& array) const {
    bool inside = shape.rank() == strides.rank();
    index_t lowest = offset, highest = offset;
    for (index_t axis = 0; inside && axis < shape.rank(); ++axis) {
      index_t& end = strides[axis] < 0 ? lowest : highest;
      end = checked_add(end, checked_mul(strides[axis], shape[axis] - 1));
    }
    if (!inside || (shape.size() > 0 && (lowest < 0 || highest >= array.size()))) {
      fail(ErrorKind::index, "a box of shape ", shape, " leaves an array of shape ", array.shape());
    }
    return {array, offset, strides};
  }

  bool is_contiguous() const {
    const Shape dense = shape.strides();
    for (index_t axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
    }
    return true;
  }

  Array read(const Array& array) const {
    within(array);
    if (shape.size() == 0) return array.view(0, shape);
    if (is_contiguous()) return array.view(offset, shape);
    const Array copy = Array::uninitialized(shape, array.dtype(), array.context());
    copy_out(copy, array);
    return copy;
  }

  // `out` may have any shape of the box's size.
  void copy_out(const Array& out, const Array& array) const {
    if (shape.size() == 0) return;
    device_of(array).copy_strided(shape, {out, 0, shape.strides()}, within(array));
  }

  void write(const Array& array, const Array& values) const {
    if (values.dtype() != array.dtype()) return write_converted(array, values);
    Strided box = within(array);
    if (is_contiguous()) box.strides = shape.strides();
    device_of(array).copy_strided(shape, box,
                                  {values, 0, broadcast_strides(values.shape(), shape)});
  }

  // A slab at a time, so that the values are not copied whole.
  void write_converted(const Array& array, const Array& values) const;

  // For an array of shape `whole`, of which only this box was read. It costs only the box.
  Gradient gradient_for(const Shape& whole, const Array& dy) const;
};

}  // namespace widend
