// Shapes. The same class holds strides and lists of axes.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "widend/error.h"

namespace widend {

inline constexpr index_t kMaxRank = 32;

class Shape {
 public:
  Shape() {}
  Shape(std::initializer_list<index_t> extents);
  // Only the used extents are copied: tiny calls copy several shapes each.
  Shape(const Shape& other) { *this = other; }
  Shape& operator=(const Shape& other);
  static Shape filled(index_t rank, index_t extent);

  index_t rank() const { return rank_; }
  index_t operator[](index_t axis) const { return extents_[axis]; }
  index_t& operator[](index_t axis) { return extents_[axis]; }
  const index_t* begin() const { return extents_; }
  const index_t* end() const { return extents_ + rank_; }
  bool operator==(const Shape& other) const;

  void push_back(index_t extent);

  // The number of elements. Throws if an extent is negative or the product passes 2^63.
  index_t size() const;

  // `axis` counted from the front. Throws, naming the axis and the shape.
  index_t normalize_axis(index_t axis) const;

  // The axes from `first` up to `last`, or up to the end.
  Shape slice(index_t first, index_t last) const;
  Shape slice(index_t first) const { return slice(first, rank_); }

  // The three extents (before, along, after) that axis-wise primitives work on.
  Shape around(index_t axis) const;

  // Row-major strides, in elements.
  Shape strides() const;

 private:
  index_t rank_ = 0;
  index_t extents_[kMaxRank];
};

// Joins two lists of extents.
Shape operator+(Shape front, const Shape& back);

inline Shape reversed(Shape shape) {
  for (index_t i = 0, j = shape.rank() - 1; i < j; ++i, --j) std::swap(shape[i], shape[j]);
  return shape;
}

std::string to_text(const Shape& shape);

// The shape to which both stretch under NumPy's rule. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// Strides that read a contiguous array of shape `from` as if it had shape `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);

}  // namespace widend
