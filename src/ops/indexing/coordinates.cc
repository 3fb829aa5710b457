// Operators on lists of coordinates, which have one row for each axis.
#include "ops/common/addresses.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"

namespace widend {
namespace {

// A list of extents, as plain data.
struct Extents {
  index_t rank = 0;
  index_t of[kMaxRank] = {};

  explicit Extents(const Shape& shape) : rank(shape.rank()) { std::ranges::copy(shape, of); }
};

// The row-major position of each of `count` points. Negative coordinates count from the end.
struct Raveled {
  Reader coordinates;
  Extents extents;
  index_t count;

  WIDEND_INLINE index_t operator()(index_t i) const {
    index_t position = 0;
    for (index_t axis = 0; axis < extents.rank; ++axis) {
      const IdRule rule{.extent = extents.of[axis]};
      position = position * rule.extent + rule.wrapped(coordinates.id(axis * count + i));
    }
    return position;
  }
};

// The shape of what the points of `indices` select from an array of shape `whole`.
Shape selected_shape(const Shape& indices, const Shape& whole) {
  if (indices.rank() == 0 || indices[0] < 1 || indices[0] > whole.rank()) {
    fail(ErrorKind::value, "the indices have shape ", indices,
         ", but need one row for each indexed axis of shape ", whole);
  }
  return at_least_one_axis(indices.slice(1) + whole.slice(indices[0]));
}

// The points of `indices`, in an array of `shape`.
struct Points {
  index_t axes;
  Shape shape;    // Of the list of points.
  index_t width;  // The elements that each selects.
  Raveled locator;

  Points(const Array& indices, const Shape& whole)
      : axes(indices.shape()[0]),
        shape(indices.shape().slice(1)),
        width(whole.slice(axes).size()),
        locator{Reader(indices), Extents(whole.slice(0, axes)), shape.size()} {}

  void check(const Array& indices, OutOfRange mode, const char* name) const {
    for (index_t axis = 0; axis < axes; ++axis) {
      check_ids(indices.rows(axis, axis + 1).reshaped(shape), locator.extents.of[axis], mode,
                {cat(name, "[", axis, "]"), cat("axis ", axis)});
    }
  }
};

constexpr const char* kPointsDoc =
    "The indices: row i holds those along axis i. Negative ones count from the end.";

struct GatherNd {
  static void declare(Schema<GatherNd>& op) {
    op.name("gather_nd")
        .rearranges()
        .linear()
        .doc("Gathers elements or slices by multi-index: data[indices[0], indices[1], ...].");
    op.input("data", "The input array.").input("indices", kPointsDoc).own_dtype().kept();
  }
  Spec infer(const Spec& data, const Spec& indices) const {
    return {selected_shape(indices.shape, data.shape), data.dtype};
  }
  void check_values(const Array& data, const Array& indices) const {
    Points(indices, data.shape()).check(indices, OutOfRange::from_end, "indices");
  }
  void forward(Device&, const Array& out, const Array& data, const Array& indices) const {
    const Points points(indices, data.shape());
    gather_at(out, data, points.locator, points.width);
  }
  Gradients gradient(const Backward& b) const {
    const Array indices = b.input(1);
    const Points points(indices, b.spec(0).shape);
    return {gathered_gradient(b.spec(0).shape, b.dy, points.locator, points.width), {}};
  }
};

struct ScatterNd {
  Shape shape;

  static void declare(Schema<ScatterNd>& op) {
    op.name("scatter_nd").rearranges().linear();
    op.doc(
        "Scatters `data` into zeros, at [indices[0], indices[1], ...]. If an index repeats, its "
        "last value is kept.");
    op.input("data", "The values to scatter, one element or slice for each index.")
        .input("indices", kPointsDoc)
        .own_dtype()
        .kept();
    op.param("shape", &ScatterNd::shape, "The result's shape.").required();
  }
  Lookup lookup(const Points& points, index_t first, index_t last, Context context) const {
    return {offsets_of(points.locator, first, last, context),
            {.extent = shape.size() / points.width}};
  }
  Spec infer(const Spec& data, const Spec& indices) const {
    shape.size();
    require_shape(data, "data", selected_shape(indices.shape, shape));
    return {shape, data.dtype};
  }
  void check_values(const Array&, const Array& indices) const {
    Points(indices, shape).check(indices, OutOfRange::from_end, "indices");
  }
  Array compute(Device&, const Array& data, const Array& indices) const {
    const Points points(indices, shape);
    const Array out = zeros_like(data, shape);
    const index_t count = data.size() > 0 ? points.shape.size() : 0;
    for (index_t first = 0; first < count; first += kOffsetsAtOnce) {
      const index_t last = min(count, first + kOffsetsAtOnce);
      put_rows(in_rows_of(out, points.width), lookup(points, first, last, out.context()),
               in_rows_of(data, points.width).rows(first, last));
    }
    return out;
  }
  Gradients gradient(const Backward& b) const {
    if (b.spec(0).shape.size() == 0) return {};
    const Array indices = b.input(1);
    const Points points(indices, shape);
    const Lookup rows = lookup(points, 0, points.shape.size(), indices.context());
    return {written_rows_gradient(rows, in_rows_of(b.dy, points.width)).reshaped(b.spec(0).shape)};
  }
};

// `shape` may begin with -1, for an axis that is as long as it has to be.
struct Raveling {
  std::optional<Shape> shape;

  template <class Op>
  static void declare_shape(Schema<Op>& op) {
    op.dtype_depends_on_values();
    op.param("shape", &Raveling::shape, "The indexed array's shape. Its first extent may be -1.");
  }
  // `first_extent` stands for a -1.
  Shape extents(index_t first_extent) const {
    if (!shape || shape->rank() == 0) fail(ErrorKind::value, "`shape` must have at least one axis");
    Shape extents = *shape;
    if (extents[0] == -1) extents[0] = max(first_extent, 1);
    extents.size();
    return extents;
  }
  bool measures(const Array& data) const { return (*shape)[0] == -1 && data.size() > 0; }
  static index_t past_largest(const Array& ids) {
    return checked_add(value_range(ids).second.as<index_t>(), 1);
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

struct Ravel : Raveling {
  struct Append {
    std::uint64_t extent;

    WIDEND_INLINE index_t operator()(index_t position, index_t coordinate) const {
      return position * extent + coordinate;
    }
  };

  static void declare(Schema<Ravel>& op) {
    op.name("ravel_multi_index")
        .storage_dtypes(StorageDTypes::widened)
        .input("data", "The multi-indices: row i holds the indices along axis i.");
    op.doc(
        "Converts multi-indices to flat indices: in the input's dtype if that holds them all, else "
        "in int64.");
    declare_shape(op);
  }
  Spec result(const Spec& data, const Shape& whole) const {
    return {selected_shape(data.shape, whole), position_dtype({}, data.dtype, whole.size() - 1)};
  }
  Shape extents_for(const Array& data) const {
    return extents(measures(data) ? past_largest(data.rows(0, 1)) : 1);
  }
  Spec infer(const Spec& data) const {
    if (data.shape.rank() < 1 || (shape && data.shape[0] != shape->rank())) {
      fail(ErrorKind::value, "`data` has shape ", data.shape,
           ", but needs a row for each axis of `shape`");
    }
    return result(data, extents(1));
  }
  void check_values(const Array& data) const {
    Points(data, extents_for(data)).check(data, OutOfRange::raise, "data");
  }
  Array compute(Device& device, const Array& data) const {
    const Shape whole = extents_for(data);
    const Spec spec = result(data.spec(), whole);
    const DType dtype = spec.dtype;
    const Array out = Array::uninitialized(spec.shape, dtype, data.context());
    out.writable();
    in_batches(out.size(), cache_weight(device), [&](index_t first, index_t last) {
      const Array part = out.view(first, {last - first});
      const auto along = [&](index_t axis) {
        return astype(data.view(axis * out.size() + first, part.shape()), DType::int64);
      };
      const Array room = dtype == DType::int64
                             ? part
                             : Array::uninitialized(part.shape(), DType::int64, part.context());
      Array positions = along(0);
      for (index_t axis = 1; axis < whole.rank(); ++axis, positions = room) {
        map_as<index_t>(Append{static_cast<std::uint64_t>(whole[axis])}, room, positions,
                        along(axis));
      }
      if (positions.data() != part.data()) device.convert(part, positions);
    });
    return out;
  }
};

struct Unravel : Raveling {
  struct Write {
    Reader positions;
    Writer out;
    Extents extents;
    index_t count;

    WIDEND_INLINE void operator()(index_t i) const {
      index_t rest = positions.id(i);
      for (index_t axis = extents.rank - 1; axis > 0; --axis) {
        const index_t extent = extents.of[axis], above = quotient(rest, extent);
        out.set(axis * count + i, rest - above * extent);
        rest = above;
      }
      out.set(i, rest);
    }
  };

  static void declare(Schema<Unravel>& op) {
    op.name("unravel_index")
        .storage_dtypes(StorageDTypes::widened)
        .input("data", "The flat indices to convert.");
    op.doc(
        "Converts flat indices to multi-indices, with a row for each axis: in the input's dtype if "
        "that holds them, else in int64.");
    declare_shape(op);
  }
  Spec result(const Spec& data, const Shape& whole) const {
    return {Shape{whole.rank()} + data.shape,
            position_dtype({}, data.dtype, std::ranges::max(whole) - 1)};
  }
  Shape extents_for(const Array& data) const {
    return extents(measures(data) ? ceil_div(past_largest(data), max(1, shape->slice(1).size()))
                                  : 1);
  }
  Spec infer(const Spec& data) const { return result(data, extents(1)); }
  void check_values(const Array& data) const {
    check_ids(data, extents_for(data).size(), OutOfRange::raise, {"data", "the flat array"});
  }
  Array compute(Device& device, const Array& data) const {
    const Shape whole = extents_for(data);
    const Spec spec = result(data.spec(), whole);
    const Array out = Array::uninitialized(spec.shape, spec.dtype, data.context());
    for_each_scalar(device, data.size(),
                    Write{Reader(data), Writer(out), Extents(whole), data.size()}, 64);
    return out;
  }
};

struct IndexArray {
  std::optional<Shape> axes;

  static void declare(Schema<IndexArray>& op) {
    op.name("contrib.index_array")
        .storage_dtypes(StorageDTypes::taken)
        .doc("Each element's coordinates, as int64 on a new last axis.");
    op.input("data", "The array whose shape is used; its values are not read.").sparse();
    op.param("axes", &IndexArray::axes, "The axes to give coordinates on; by default all.");
  }
  Shape chosen(const Shape& shape) const {
    Shape list;
    for (index_t i = 0; i < axes.value_or(shape).rank(); ++i) {
      list.push_back(axes ? shape.normalize_axis((*axes)[i]) : i);
    }
    return list;
  }
  Spec infer(const Spec& data) const {
    return {data.shape + Shape{chosen(data.shape).rank()}, DType::int64};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    out.writable();
    const Shape list = chosen(data.shape());
    for (index_t i = 0; i < list.rank(); ++i) {
      const Shape three = data.shape().around(list[i]);
      Shape strides = three.strides();
      for (index_t axis = 0; axis < 3; ++axis) strides[axis] *= list.rank();
      device.copy_strided(out, {i, three, strides}, iota(three[1], out.context()),
                          {0, three, {0, 1, 0}});
    }
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

}  // namespace

WIDEND_REGISTER(GatherNd, ScatterNd, Ravel, Unravel, IndexArray);

}  // namespace widend
