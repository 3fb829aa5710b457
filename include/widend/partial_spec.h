// What is known so far of an array in a graph.
#pragma once

#include "widend/array.h"

namespace widend {

// In an inferred shape, an extent that is not known yet, or that depends on the inputs' values.
inline constexpr index_t kUnknownExtent = -1;

// Its `fill` methods only add what is missing. Operators' own inference reports contradictions.
struct PartialSpec {
  std::optional<Shape> shape;  // None if even the rank is unknown.
  std::optional<DType> dtype;
  SType stype = SType::dense;
  bool sparse_gradient = false;  // Its gradient is best kept as row_sparse.

  PartialSpec() = default;
  PartialSpec(const Spec& spec) : shape(spec.shape), dtype(spec.dtype), stype(spec.stype) {}

  // -1 if it is unknown.
  index_t rank() const { return shape ? shape->rank() : -1; }
  bool has_whole_shape() const;

  // An axis may count from the end. One that it does not have is unknown, and cannot be filled.
  index_t extent(index_t axis) const;
  void fill_extent(index_t axis, index_t extent);

  void fill_shape(const std::optional<Shape>& other);
  void fill_dtype(std::optional<DType> other);

  bool operator==(const PartialSpec&) const = default;
};

using PartialSpecs = std::span<PartialSpec>;

// Each fills in the other's.
void share_shape(PartialSpec& a, PartialSpec& b);
void share_extent(PartialSpec& a, index_t a_axis, PartialSpec& b, index_t b_axis);

// The product of some extents, which is unknown if one of them is.
index_t known_size(const Shape& shape);

}  // namespace widend
