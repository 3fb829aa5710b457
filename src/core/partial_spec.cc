#include "widend/partial_spec.h"

namespace widend {
namespace {

bool is_whole(const Shape& shape) {
  return std::ranges::none_of(shape, [](index_t extent) { return extent < 0; });
}

}  // namespace

bool PartialSpec::has_whole_shape() const { return shape && is_whole(*shape); }

index_t PartialSpec::extent(index_t axis) const {
  if (!shape || axis < -rank() || axis >= rank()) return kUnknownExtent;
  return (*shape)[shape->normalize_axis(axis)];
}

void PartialSpec::fill_extent(index_t axis, index_t extent) {
  if (!shape || axis < -rank() || axis >= rank()) return;
  index_t& own = (*shape)[shape->normalize_axis(axis)];
  if (own < 0) own = max(extent, kUnknownExtent);
}

void PartialSpec::fill_shape(const std::optional<Shape>& other) {
  if (!other) return;
  if (!shape) shape = Shape::filled(other->rank(), kUnknownExtent);
  if (rank() != other->rank()) return;
  for (index_t axis = 0; axis < rank(); ++axis) fill_extent(axis, (*other)[axis]);
}

void PartialSpec::fill_dtype(std::optional<DType> other) {
  if (!dtype) dtype = other;
}

void share_shape(PartialSpec& a, PartialSpec& b) {
  a.fill_shape(b.shape);
  b.fill_shape(a.shape);
}

void share_extent(PartialSpec& a, index_t a_axis, PartialSpec& b, index_t b_axis) {
  a.fill_extent(a_axis, b.extent(b_axis));
  b.fill_extent(b_axis, a.extent(a_axis));
}

index_t known_size(const Shape& shape) { return is_whole(shape) ? shape.size() : kUnknownExtent; }

}  // namespace widend
