// Reading and writing a strided view of an array: slices, and what integers and slices in an index
// come to.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/checks.h"
#include "ops/common/deferred_fills.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/slabs.h"
#include "ops/common/strided.h"
#include "ops/sparse/csr.h"

namespace widend {

namespace {

template <class Op>
void declare_view(Schema<Op>& op) {
  op.param("offset", &StridedView::offset, "The flat position of the view's first element.")
      .required();
  op.param("shape", &StridedView::shape, "The view's shape.").required();
  op.param("strides", &StridedView::strides, "The step along each axis, in elements.").required();
}

struct GetItem : StridedView {
  static void declare(Schema<GetItem>& op) {
    op.name("_getitem")
        .gives_view()
        .takes_complex()
        .rearranges()
        .doc(
            "A strided view of an array: it shares the elements if it is contiguous, and else "
            "copies them.");
    op.input("data", "The input array.");
    declare_view(op);
  }
  Spec infer(const Spec& data) const {
    check_within(data.shape);
    return {shape, data.dtype};
  }
  Array compute(Device&, const Array& data) const { return read_view(data, *this); }
  std::optional<index_t> view_offset() const {
    return shape.size() > 0 && is_contiguous() ? std::optional(offset) : std::nullopt;
  }
  Gradients gradient(const Backward& b) const {
    return {strided_gradient(b.spec(0).shape, *this, b.dy)};
  }
};

struct SetItem : StridedView {
  static void declare(Schema<SetItem>& op) {
    op.name("_setitem")
        .takes_complex()
        .rearranges(GivesMask::if_all_are)
        .mutates()
        .doc("Writes values, broadcast, into a strided view of an array.");
    op.input("data", "The array to change.");
    op.input("values", "The new values.");
    declare_view(op);
  }
  Spec infer(const Spec& data, const Spec& values) const {
    require_same_dtype(data, "data", values, "values");
    broadcast_strides(values.shape, shape);
    if (shape.size() > 0) check_within(data.shape);
    return data;
  }
  Array compute(Device&, const Array& data, const Array& values) const {
    const bool is_whole = shape == data.shape() && is_contiguous();
    if (!is_whole || !try_defer_broadcast(data, values)) write_view(data, *this, values);
    return data;
  }
  // The array was not tracked, so only the values have a gradient.
  Gradients gradient(const Backward& b) const {
    const Shape& given = b.spec(1).shape;
    return {Array(), sum_to(read_view(b.dy, *this), given)};
  }
};

// A copy of the view that `Op::view` chooses for its input's shape.
template <class Op>
struct Slicing {
  Spec infer(const Spec& data) const { return {self().view(data.shape).shape, data.dtype}; }
  void forward(Device&, const Array& out, const Array& data) const {
    copy_view(out, data, self().view(data.shape()));
  }
  Gradients gradient(const Backward& b) const {
    return {strided_gradient(b.spec(0).shape, self().view(b.spec(0).shape), b.dy)};
  }
  const Op& self() const { return static_cast<const Op&>(*this); }
};

struct Slice : Slicing<Slice> {
  Limits begin, end, step;

  static void declare(Schema<Slice>& op) {
    op.name("slice", "crop")
        .takes_complex()
        .rearranges()
        .also_in_sparse()
        .method()
        .input("data", "The input array.");
    op.doc("A copy of data[begin[0]:end[0]:step[0], ...]. Any entry may be None, as in Python.");
    op.param("begin", &Slice::begin, "The start index along each of the leading axes.").required();
    op.param("end", &Slice::end, "The stop index along each of the leading axes, exclusive.")
        .required();
    op.param("step", &Slice::step, "The step along each of the leading axes; by default 1.");
  }
  struct Range {
    index_t first, count, step;
  };
  Range range(const Shape& shape, index_t axis) const {
    if (axis >= begin.rank()) return {0, shape[axis], 1};
    const index_t by = step.rank() == 0 || step[axis] == Limits::kNone ? 1 : step[axis];
    if (by == 0) fail(ErrorKind::value, "step[", axis, "] is 0, but a slice needs a nonzero step");
    const index_t low = by > 0 ? 0 : -1, high = low + shape[axis];
    const auto resolve = [&](index_t limit, index_t none) {
      if (limit == Limits::kNone) return none;
      return std::clamp(limit < 0 ? limit + shape[axis] : limit, low, high);
    };
    const index_t first = resolve(begin[axis], by > 0 ? low : high);
    const index_t span = (resolve(end[axis], by > 0 ? high : low) - first) * (by > 0 ? 1 : -1);
    return {first, span > 0 ? (span - 1) / std::abs(by) + 1 : 0, by};
  }
  // It takes no strides, which a csr matrix may be too large to have.
  Spec infer(const Spec& data) const {
    Shape shape = data.shape;
    const index_t axes = begin.rank();
    if (axes > shape.rank() || end.rank() != axes || (step.rank() != 0 && step.rank() != axes)) {
      fail(ErrorKind::value, "`begin`, `end` and `step` have ", axes, ", ", end.rank(), " and ",
           step.rank(), " entries, but need equally many, and at most one for each axis of shape ",
           shape);
    }
    for (index_t axis = 0; axis < axes; ++axis) shape[axis] = range(data.shape, axis).count;
    return {shape, data.dtype};
  }
  StridedView view(const Shape& shape) const {
    StridedView view = StridedView::all_of(shape);
    for (index_t axis = 0; axis < begin.rank(); ++axis) {
      const Range part = range(shape, axis);
      view = view.along(axis, part.first, part.count, part.step);
    }
    return view;
  }
  std::optional<SType> infer_storage(Specs in) const {
    const Shape& shape = in[0].shape;
    const bool stays =
        in[0].stype == SType::csr && range(shape, 0).step == 1 && range(shape, 1).step == 1;
    return stays ? std::optional(SType::csr) : std::nullopt;
  }
  Array sparse_form(const Spec&, Arrays in) const {
    const Array& data = in[0];
    const Range rows = range(data.shape(), 0), columns = range(data.shape(), 1);
    return csr_block(data, {rows.first, columns.first}, {rows.count, columns.count});
  }
};

struct SliceAxis : Slicing<SliceAxis> {
  index_t axis = 0, begin = 0;
  std::optional<index_t> end;

  static void declare(Schema<SliceAxis>& op) {
    op.name("slice_axis")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy of a range along one axis.");
    op.input("data", "The input array.");
    op.param("axis", &SliceAxis::axis, "The axis to slice.").required();
    op.param("begin", &SliceAxis::begin, "The start index; a negative one counts from the end.")
        .required();
    op.param("end", &SliceAxis::end,
             "The stop index, exclusive; a negative one counts from the end, and None is the end.")
        .required();
  }
  StridedView view(const Shape& shape) const {
    const index_t at = shape.normalize_axis(axis), extent = shape[at], stop = end.value_or(extent);
    const index_t first = begin < 0 ? begin + extent : begin,
                  last = stop < 0 ? stop + extent : stop;
    if (first < 0 || first > last || last > extent) {
      fail(ErrorKind::index, "the range from ", begin, " to ", stop, " is not within axis ", axis,
           " of shape ", shape);
    }
    return StridedView::all_of(shape).along(at, first, last - first);
  }
};

struct SliceLike {
  Shape axes;

  static void declare(Schema<SliceLike>& op) {
    op.name("slice_like")
        .takes_complex()
        .rearranges()
        .method()
        .doc("Slices from the start of each axis up to another array's extents, as a copy.");
    op.input("data", "The input array.")
        .input("shape_like",
               "The array that supplies the target extents; its values are not read.");
    op.param("axes", &SliceLike::axes, "The axes to slice, counted in `data`; by default all.");
  }
  StridedView view(const Shape& shape, const Shape& like) const {
    StridedView view = StridedView::all_of(shape);
    bool fits = axes.rank() > 0 || shape.rank() == like.rank();
    for (index_t i = 0; fits && i < (axes.rank() > 0 ? axes : shape).rank(); ++i) {
      const index_t axis = axes.rank() > 0 ? shape.normalize_axis(axes[i]) : i;
      fits = axis < like.rank() && like[axis] <= shape[axis];
      if (fits) view = view.along(axis, 0, like[axis]);
    }
    if (!fits)
      fail(ErrorKind::value, "`data` of shape ", shape, " cannot be sliced to shape ", like);
    return view;
  }
  Spec infer(const Spec& data, const Spec& like) const {
    return {view(data.shape, like.shape).shape, data.dtype};
  }
  void forward(Device&, const Array& out, const Array& data, const Array& like) const {
    copy_view(out, data, view(data.shape(), like.shape()));
  }
  Gradients gradient(const Backward& b) const {
    return {strided_gradient(b.spec(0).shape, view(b.spec(0).shape, b.spec(1).shape), b.dy),
            Array()};
  }
};

struct Reverse : Slicing<Reverse> {
  Shape axis;

  static void declare(Schema<Reverse>& op) {
    op.name("flip", "reverse")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy in the opposite order along some axes.");
    op.input("data", "The input array.")
        .param("axis", &Reverse::axis, "The axes to reverse.")
        .required();
  }
  StridedView view(const Shape& shape) const {
    StridedView view = StridedView::all_of(shape);
    for (index_t at : distinct_axes(axis, shape))
      view = view.along(at, shape[at] - 1, shape[at], -1);
    return view;
  }
  Gradients gradient(const Backward& b) const { return {call(*this, {b.dy})}; }
};

}  // namespace

WIDEND_REGISTER(GetItem, SetItem, Slice, SliceAxis, SliceLike, Reverse);

Array flat_view(const Array& array, index_t offset, const Shape& shape) {
  return call(GetItem{{offset, shape, shape.strides()}}, {array});
}

}  // namespace widend
