#include "widend/shape.h"

#include <cstring>

namespace widend {

Shape::Shape(std::initializer_list<index_t> extents) {
  for (index_t extent : extents) push_back(extent);
}

Shape& Shape::operator=(const Shape& other) {
  // Most shapes are short, and a copy of a fixed size takes neither a loop nor a call.
  constexpr index_t kShort = 4;
  if (this == &other) return *this;
  rank_ = other.rank_;
  std::memcpy(extents_, other.extents_, kShort * sizeof(index_t));
  for (index_t axis = kShort; axis < rank_; ++axis) extents_[axis] = other.extents_[axis];
  return *this;
}

bool Shape::operator==(const Shape& other) const {
  bool equal = rank_ == other.rank_;
  for (index_t axis = 0; equal && axis < rank_; ++axis) equal = extents_[axis] == other[axis];
  return equal;
}

void Shape::push_back(index_t extent) {
  if (rank_ == kMaxRank) fail(ErrorKind::value, "an array has at most ", kMaxRank, " axes");
  extents_[rank_++] = extent;
}

Shape Shape::filled(index_t rank, index_t extent) {
  Shape shape;
  while (shape.rank() < rank) shape.push_back(extent);
  return shape;
}

index_t Shape::size() const {
  // Zeros are left out of the product, so that the strides of an empty array fit in 64 bits too.
  index_t product = 1;
  bool empty = false;
  for (index_t extent : *this) {
    if (extent < 0) fail(ErrorKind::value, "the shape ", *this, " has a negative extent");
    empty |= extent == 0;
    if (__builtin_mul_overflow(product, max(extent, 1), &product)) {
      fail(ErrorKind::value, "the size of shape ", *this, " does not fit in 64 bits");
    }
  }
  return empty ? 0 : product;
}

index_t Shape::normalize_axis(index_t axis) const {
  if (axis < -rank_ || axis >= rank_) {
    fail(ErrorKind::value, "axis ", axis, " is out of range for shape ", *this);
  }
  return axis < 0 ? axis + rank_ : axis;
}

Shape Shape::slice(index_t first, index_t last) const {
  Shape part;
  for (index_t axis = first; axis < last; ++axis) part.push_back(extents_[axis]);
  return part;
}

Shape Shape::around(index_t axis) const {
  return {slice(0, axis).size(), extents_[axis], slice(axis + 1).size()};
}

Shape Shape::strides() const {
  Shape result = *this;
  index_t stride = 1;
  for (index_t axis = rank_ - 1; axis >= 0; --axis) {
    result[axis] = stride;
    stride = checked_mul(stride, extents_[axis]);
  }
  return result;
}

Shape operator+(Shape front, const Shape& back) {
  for (index_t extent : back) front.push_back(extent);
  return front;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (index_t axis = 0; axis < shorter.rank(); ++axis) {
    index_t& extent = result[result.rank() - shorter.rank() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent) {
      fail(ErrorKind::value, "shapes ", a, " and ", b, " cannot be broadcast together");
    }
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  const Shape dense = from.strides();
  Shape result = Shape::filled(to.rank(), 0);
  for (index_t axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] == 1) continue;
    const index_t target = axis + to.rank() - from.rank();
    if (target < 0 || from[axis] != to[target]) {
      fail(ErrorKind::value, "shape ", from, " cannot be broadcast to ", to);
    }
    result[target] = dense[axis];
  }
  return result;
}

}  // namespace widend
