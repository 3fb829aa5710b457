// Operators that repeat elements. Each is a broadcast, of its input seen in some shape.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/common/reduction.h"

namespace widend {
namespace {

// For integers `sum_to` would give int64, of up to 8 times the gradient's size.
Array sum_of_repeats(const Array& dy, const Shape& shape) {
  if (!is_integer_or_bool(dy.dtype()) || dy.shape() == shape || is_recording())
    return sum_to(dy, shape);
  const Array dx = empty_like(dy, Shape::filled(dy.shape().rank() - shape.rank(), 1) + shape);
  sum_into(dx, dy, dx.shape());
  return dx.reshaped(shape);
}

struct BroadcastTo {
  Shape shape;

  static void declare(Schema<BroadcastTo>& op) {
    op.name("broadcast_to")
        .takes_complex()
        .rearranges()
        .method()
        .doc("Broadcasts the axes of extent 1 to a given shape, as a copy.");
    op.input("data", "The input array.");
    op.param("shape", &BroadcastTo::shape,
             "The result's shape; 0 keeps the input's extent on that axis.");
  }
  Spec infer(const Spec& data) const {
    const index_t added = shape.rank() - data.shape.rank();
    if (added < 0) fail(ErrorKind::value, "shape ", data.shape, " cannot be broadcast to ", shape);
    Shape result = shape;
    for (index_t axis = added; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) result[axis] = data.shape[axis - added];
    }
    broadcast_strides(data.shape, result);
    return {result, data.dtype};
  }
  void forward(Device&, const Array& out, const Array& data) const { broadcast_into(out, data); }
  Gradients gradient(const Backward& b) const { return {sum_of_repeats(b.dy, b.spec(0).shape)}; }
};

// The input, seen with shape `from`, is broadcast to `to`, which is then seen as `result`.
struct BroadcastPlan {
  Shape result, from = {}, to = {};

  // Adds an axis. Those of extent 1 are left out, to stay within the largest rank.
  void add(index_t from_extent, index_t to_extent) {
    if (to_extent == 1) return;
    from.push_back(from_extent);
    to.push_back(to_extent);
  }
  void run(const Array& out, const Array& data) const {
    if (out.size() > 0) broadcast_into(out.reshaped(to), data.reshaped(from));
  }
  Array gradient(const Backward& b) const {
    if (b.dy.size() == 0) return {};
    return reshape(sum_of_repeats(reshape(b.dy, to), from), b.spec(0).shape);
  }
};

template <class Op>
struct Broadcasting {
  Spec infer(const Spec& data) const { return {plan(data.shape).result, data.dtype}; }
  void forward(Device&, const Array& out, const Array& data) const {
    plan(data.shape()).run(out, data);
  }
  Gradients gradient(const Backward& b) const { return {plan(b.spec(0).shape).gradient(b)}; }
  BroadcastPlan plan(const Shape& shape) const {
    return static_cast<const Op&>(*this).broadcast_plan(shape);
  }
};

BroadcastPlan plan_broadcast(const Shape& shape, const Shape& axes, const Shape& sizes) {
  if (axes.rank() != sizes.rank()) {
    fail(ErrorKind::value, "there are ", axes.rank(), " axes to broadcast, but ", sizes.rank(),
         " extents");
  }
  Shape to = shape;
  const Shape named = distinct_axes(axes, shape);
  for (index_t i = 0; i < axes.rank(); ++i) to[named[i]] = sizes[i];
  broadcast_strides(shape, to);
  return {to, shape, to};
}

struct BroadcastAxis : Broadcasting<BroadcastAxis> {
  Shape axis, size;

  static void declare(Schema<BroadcastAxis>& op) {
    op.name("broadcast_axes", "broadcast_axis")
        .takes_complex()
        .rearranges()
        .method()
        .input("data", "The input array.");
    op.doc("Broadcasts the named axes, which have extent 1, to given sizes, as a copy.");
    op.param("axis", &BroadcastAxis::axis, "The axes to broadcast.");
    op.param("size", &BroadcastAxis::size, "The new extent of each axis in `axis`.");
  }
  BroadcastPlan broadcast_plan(const Shape& shape) const {
    return plan_broadcast(shape, axis, size);
  }
};

struct BroadcastLike {
  std::optional<Shape> lhs_axes, rhs_axes;

  static void declare(Schema<BroadcastLike>& op) {
    op.name("broadcast_like")
        .takes_complex()
        .rearranges()
        .method()
        .doc("Broadcasts to another array's shape, as a copy.");
    op.input("lhs", "The input array.")
        .input("rhs", "The array that supplies the target extents; its values are not read.");
    op.param("lhs_axes", &BroadcastLike::lhs_axes,
             "The axes of `lhs` to broadcast; by default all.");
    op.param("rhs_axes", &BroadcastLike::rhs_axes,
             "For each axis in `lhs_axes`, the axis of `rhs` whose extent it takes.");
  }
  BroadcastPlan broadcast_plan(const Shape& shape, const Shape& like) const {
    if (!lhs_axes && !rhs_axes) {
      broadcast_strides(shape, like);
      return {like, shape, like};
    }
    Shape sizes;
    for (index_t axis : rhs_axes.value_or(Shape()))
      sizes.push_back(like[like.normalize_axis(axis)]);
    return plan_broadcast(shape, lhs_axes.value_or(Shape()), sizes);
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    return {broadcast_plan(lhs.shape, rhs.shape).result, lhs.dtype};
  }
  void forward(Device&, const Array& out, const Array& lhs, const Array& rhs) const {
    broadcast_plan(lhs.shape(), rhs.shape()).run(out, lhs);
  }
  Gradients gradient(const Backward& b) const {
    return {broadcast_plan(b.spec(0).shape, b.spec(1).shape).gradient(b), Array()};
  }
};

struct Tile : Broadcasting<Tile> {
  Shape reps;

  static void declare(Schema<Tile>& op) {
    op.name("tile").takes_complex().rearranges().method().doc(
        "The whole array, repeated along each axis.");
    op.input("data", "The input array.");
    op.param("reps", &Tile::reps,
             "The number of repetitions along each axis, aligned with the last axes.")
        .required();
  }
  BroadcastPlan broadcast_plan(const Shape& shape) const {
    const index_t rank = max(shape.rank(), reps.rank());
    const Shape extents = Shape::filled(rank - shape.rank(), 1) + shape;
    const Shape times = Shape::filled(rank - reps.rank(), 1) + reps;
    BroadcastPlan plan;
    for (index_t axis = 0; axis < rank; ++axis) {
      if (times[axis] < 0)
        fail(ErrorKind::value, "`reps` is ", reps, ", which has a negative entry");
      plan.result.push_back(checked_mul(times[axis], extents[axis]));
      plan.add(1, times[axis]);
      plan.add(extents[axis], extents[axis]);
    }
    return plan;
  }
};

struct Repeat : Broadcasting<Repeat> {
  index_t repeats = 1;
  std::optional<index_t> axis;

  static void declare(Schema<Repeat>& op) {
    op.name("repeat").takes_complex().rearranges().method().doc(
        "Each element, repeated along an axis.");
    op.input("data", "The input array.")
        .param("repeats", &Repeat::repeats, "The number of repetitions of each element.")
        .required();
    op.param("axis", &Repeat::axis,
             "The axis to work along; by default the array is flattened first.");
  }
  BroadcastPlan broadcast_plan(const Shape& shape) const {
    if (repeats < 0) fail(ErrorKind::value, "`repeats` is ", repeats, ", which is negative");
    BroadcastPlan plan{axis ? shape : Shape{shape.size()}};
    const index_t at = plan.result.normalize_axis(axis.value_or(0));
    const index_t outer = plan.result.slice(0, at + 1).size(),
                  inner = plan.result.slice(at + 1).size();
    plan.add(outer, outer);
    plan.add(1, repeats);
    plan.add(inner, inner);
    plan.result[at] = checked_mul(plan.result[at], repeats);
    return plan;
  }
};

}  // namespace

WIDEND_REGISTER(BroadcastTo, BroadcastAxis, BroadcastLike, Tile, Repeat);

Array broadcast_to(const Array& array, const Shape& shape) {
  if (shape.size() == 0) return Array::zeros({shape, array.dtype()}, array.context());
  return array.shape() == shape ? array : call(BroadcastTo{shape}, {array});
}

}  // namespace widend
