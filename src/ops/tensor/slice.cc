// Reading and writing a box of an array: slices, and what integers and slices in an index come to.
#include <numeric>

#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/box.h"
#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/slabs.h"
#include "ops/sparse/csr.h"

namespace widend {

Gradient Box::gradient_for(const Shape& whole, const Array& dy) const {
  Gradient part;
  if (shape.size() > 0 && is_contiguous() && whole.rank() > 0) {
    part.as_row_sparse = [offset = offset, whole, dy] {
      // The box as a lookup of all its own rows, cut so that none straddles two of the input's.
      const index_t width = std::gcd(std::gcd(offset, dy.size()), whole.slice(1).size());
      const Shape rows{dy.size() / width, width};
      const Lookup all{iota(rows[0], dy.context()), {.extent = rows[0]}};
      return view_gradient(whole, offset, rows, lookup_gradient(rows, 0, all, dy)).as_row_sparse();
    };
  }
  const index_t run = shape.rank() > 0 && is_contiguous()                  ? shape.size()
                      : shape.rank() > 0 && strides[shape.rank() - 1] == 1 ? shape[shape.rank() - 1]
                                                                           : 1;
  part.scratch_bytes = 2 * dy.bytes();
  part.runs = dy.size() / greater(run, 1);
  part.run_bytes = run * size_of(dy.dtype());
  part.add_to = [box = *this, dy](const Array& dense) { box.write(dense, box.read(dense) + dy); };
  part.put_among = [box = *this, dy](const Array& zeros) { box.write(zeros, dy); };
  return part;
}

void Box::write_converted(const Array& array, const Array& values) const {
  const Shape dense = shape.strides();
  const auto write_slab = [&](index_t first, const Shape& slab, Arrays parts) {
    Box box{offset, slab, strides.slice(shape.rank() - slab.rank())};
    for (index_t axis = 0; first > 0 && axis < shape.rank(); ++axis) {
      box.offset += first / dense[axis] % shape[axis] * strides[axis];
    }
    box.write(array, copy_of(parts[0], array.dtype()));
  };
  for_each_slab(shape, {&values, 1}, slab_size(array.context()), write_slab);
}

namespace {

template <class Op>
void declare_box(Schema<Op>& op) {
  op.param("offset", &Box::offset, "The flat position of the box's first element.").required();
  op.param("shape", &Box::shape, "The box's shape.").required();
  op.param("strides", &Box::strides, "The step along each axis, in elements.").required();
}

struct GetBox : Box {
  static void declare(Schema<GetBox>& op) {
    op.name("_getitem")
        .gives_view()
        .takes_complex()
        .rearranges()
        .doc("A box of an array: a view if it is contiguous, and else a copy.");
    op.input("data", "The array.");
    declare_box(op);
  }
  Array compute(Device&, const Array& data) const { return read(data); }
  std::optional<index_t> view_offset() const {
    return shape.size() > 0 && is_contiguous() ? std::optional(offset) : std::nullopt;
  }
  Gradients gradient(const Backward& b) const { return {gradient_for(b.spec(0).shape, b.dy)}; }
};

struct SetBox : Box {
  static void declare(Schema<SetBox>& op) {
    op.name("_setitem")
        .takes_complex()
        .rearranges(GivesMask::if_all_are)
        .mutates()
        .doc("Writes values, broadcast, into a box of an array.");
    op.input("data", "The array to change.");
    op.input("values", "The new values.");
    declare_box(op);
  }
  Array compute(Device&, const Array& data, const Array& values) const {
    require_same_dtype(data, "data", values, "values");
    write(data, values);
    return data;
  }
  // The array was not tracked, so only the values have a gradient.
  Gradients gradient(const Backward& b) const {
    const Shape& given = b.spec(1).shape;
    return {Array(), sum_to(read(b.dy), given)};
  }
};

// A copy of the box that `Op::box` chooses for its input's shape.
template <class Op>
struct Cutting {
  Spec infer(const Array& data) const { return {self().box(data.shape()).shape, data.dtype()}; }
  void forward(Device&, const Array& out, const Array& data) const {
    self().box(data.shape()).copy_out(out, data);
  }
  Gradients gradient(const Backward& b) const {
    return {self().box(b.spec(0).shape).gradient_for(b.spec(0).shape, b.dy)};
  }
  const Op& self() const { return static_cast<const Op&>(*this); }
};

struct Slice : Cutting<Slice> {
  Limits begin, end, step;

  static void declare(Schema<Slice>& op) {
    op.name("slice", "crop")
        .takes_complex()
        .rearranges()
        .also_in_sparse()
        .method()
        .input("data", "The array.");
    op.doc("A copy of data[begin[0]:end[0]:step[0], ...]. Any entry may be None, as in Python.");
    op.param("begin", &Slice::begin, "Where each of the first axes starts.").required();
    op.param("end", &Slice::end, "Where each of them stops.").required();
    op.param("step", &Slice::step, "The step along each of them.");
  }
  struct Range {
    index_t first, count, step;
  };
  Range range(const Shape& shape, index_t axis) const {
    if (axis >= begin.rank()) return {0, shape[axis], 1};
    const index_t by = step.rank() == 0 || step[axis] == Limits::kNone ? 1 : step[axis];
    if (by == 0) fail(ErrorKind::value, "step[", axis, "] is 0");
    const index_t low = by > 0 ? 0 : -1, high = low + shape[axis];
    const auto place = [&](index_t limit, index_t none) {
      if (limit == Limits::kNone) return none;
      return std::clamp(limit < 0 ? limit + shape[axis] : limit, low, high);
    };
    const index_t first = place(begin[axis], by > 0 ? low : high);
    const index_t span = (place(end[axis], by > 0 ? high : low) - first) * (by > 0 ? 1 : -1);
    return {first, span > 0 ? (span - 1) / std::abs(by) + 1 : 0, by};
  }
  void check(const Shape& shape) const {
    const index_t axes = begin.rank();
    if (axes > shape.rank() || end.rank() != axes || (step.rank() != 0 && step.rank() != axes)) {
      fail(ErrorKind::value, "`begin`, `end` and `step` have ", axes, ", ", end.rank(), " and ",
           step.rank(), " entries, but need equally many, and shape ", shape, " has ",
           shape.rank());
    }
  }
  Box box(const Shape& shape) const {
    check(shape);
    Box box = Box::all_of(shape);
    for (index_t axis = 0; axis < begin.rank(); ++axis) {
      const Range part = range(shape, axis);
      box = box.along(axis, part.first, part.count, part.step);
    }
    return box;
  }
  Array sparse_form(Arrays inputs) const {
    const Array& data = inputs[0];
    if (data.stype() != SType::csr) return {};
    check(data.shape());
    const Range rows = range(data.shape(), 0), columns = range(data.shape(), 1);
    if (rows.step != 1 || columns.step != 1) return {};
    return csr_block(data, {rows.first, columns.first}, {rows.count, columns.count});
  }
};

struct SliceAxis : Cutting<SliceAxis> {
  index_t axis = 0, begin = 0;
  std::optional<index_t> end;

  static void declare(Schema<SliceAxis>& op) {
    op.name("slice_axis")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy of a range along one axis.");
    op.input("data", "The array.");
    op.param("axis", &SliceAxis::axis, "The axis.").required();
    op.param("begin", &SliceAxis::begin, "The start; if negative, from the end.").required();
    op.param("end", &SliceAxis::end, "The stop, likewise; or None for the end.").required();
  }
  Box box(const Shape& shape) const {
    const index_t at = shape.normalize_axis(axis), extent = shape[at], stop = end.value_or(extent);
    const index_t first = begin < 0 ? begin + extent : begin,
                  last = stop < 0 ? stop + extent : stop;
    if (first < 0 || first > last || last > extent) {
      fail(ErrorKind::index, "the range from ", begin, " to ", stop, " is not within axis ", axis,
           " of shape ", shape);
    }
    return Box::all_of(shape).along(at, first, last - first);
  }
};

struct SliceLike {
  Shape axes;

  static void declare(Schema<SliceLike>& op) {
    op.name("slice_like")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy of the start of each axis, cut to another's shape.");
    op.input("data", "The array.").input("shape_like", "The array whose extents are taken.");
    op.param("axes", &SliceLike::axes, "The axes to cut, counted in `data`; by default all.");
  }
  Box box(const Shape& shape, const Shape& like) const {
    Box box = Box::all_of(shape);
    bool fits = axes.rank() > 0 || shape.rank() == like.rank();
    for (index_t i = 0; fits && i < (axes.rank() > 0 ? axes : shape).rank(); ++i) {
      const index_t axis = axes.rank() > 0 ? shape.normalize_axis(axes[i]) : i;
      fits = axis < like.rank() && like[axis] <= shape[axis];
      if (fits) box = box.along(axis, 0, like[axis]);
    }
    if (!fits) fail(ErrorKind::value, "shape ", shape, " cannot be cut to ", like);
    return box;
  }
  Spec infer(const Array& data, const Array& like) const {
    return {box(data.shape(), like.shape()).shape, data.dtype()};
  }
  void forward(Device&, const Array& out, const Array& data, const Array& like) const {
    box(data.shape(), like.shape()).copy_out(out, data);
  }
  Gradients gradient(const Backward& b) const {
    return {box(b.spec(0).shape, b.spec(1).shape).gradient_for(b.spec(0).shape, b.dy), Array()};
  }
};

struct Reverse : Cutting<Reverse> {
  Shape axis;

  static void declare(Schema<Reverse>& op) {
    op.name("flip", "reverse")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy in the opposite order along some axes.");
    op.input("data", "The array.").param("axis", &Reverse::axis, "The axes.").required();
  }
  Box box(const Shape& shape) const {
    Box box = Box::all_of(shape);
    for (index_t at : distinct_axes(axis, shape)) box = box.along(at, shape[at] - 1, shape[at], -1);
    return box;
  }
  Gradients gradient(const Backward& b) const { return {call(*this, {b.dy})}; }
};

}  // namespace

WIDEND_REGISTER(GetBox, SetBox, Slice, SliceAxis, SliceLike, Reverse);

Array part_of(const Array& array, index_t offset, const Shape& shape) {
  return call(GetBox{{offset, shape, shape.strides()}}, {array});
}

}  // namespace widend
