// Operators that rearrange elements without choosing among them.
#include "core/schema.h"
#include "core/transfer.h"
#include "ops/ops.h"

namespace widend {
namespace {

Shape reversed(Shape shape) {
  for (index_t i = 0, j = shape.rank() - 1; i < j; ++i, --j) std::swap(shape[i], shape[j]);
  return shape;
}

// The shape that reshape's codes describe, if they fit `from`.
std::optional<Shape> decode_shape(const Shape& from, const Shape& codes) {
  Shape to;
  index_t axis = 0;
  std::optional<index_t> inferred;
  for (index_t i = 0; i < codes.rank(); ++i) {
    const index_t code = codes[i];
    const index_t needed = code == -3 ? 2 : code == 0 || code == -4;
    if (code < -4 || (needed > 0 && axis + needed > from.rank())) return std::nullopt;
    if (code == -2) {
      while (axis < from.rank()) to.push_back(from[axis++]);
    } else if (code == -3) {
      to.push_back(checked_mul(from[axis], from[axis + 1]));
      axis += 2;
    } else if (code == -4) {
      if (i + 2 >= codes.rank()) return std::nullopt;
      index_t a = codes[++i], b = codes[++i];
      if (a == -1 && b > 0) a = from[axis] / b;
      if (b == -1 && a > 0) b = from[axis] / a;
      if (a < 0 || b < 0 || checked_mul(a, b) != from[axis++]) return std::nullopt;
      to = to + Shape{a, b};
    } else {
      if (code == -1 && std::exchange(inferred, to.rank())) return std::nullopt;
      to.push_back(code == 0 ? from[axis] : std::abs(code));
      ++axis;
    }
  }
  // Empty axes on both sides cancel, so (0, 3, 4) with (0, -1) gives (0, 12).
  const auto filled = [&](const Shape& shape) {
    Shape extents;
    for (index_t extent : shape) extents.push_back(to.size() == 0 ? greater(extent, 1) : extent);
    return extents.size();
  };
  if (inferred) to[*inferred] = filled(from) / filled(to);
  return to.size() == from.size() ? std::optional(to) : std::nullopt;
}

struct ReshapeBase {
  Shape shape;
  bool reverse = false;

  template <class Op>
  static void declare_shape(Schema<Op>& op) {
    op.input("data", "The array.");
    op.param("shape", &ReshapeBase::shape,
             "The new extents, or codes that walk along the old ones: 0 keeps one, -1 is inferred, "
             "-2 keeps all the rest, -3 merges two, and -4 splits one into the next two entries.");
    op.param("reverse", &ReshapeBase::reverse, "Read the codes and the old shape from the right.");
  }
  Shape new_shape(const Shape& from, const Shape& codes) const {
    const auto to =
        reverse ? decode_shape(reversed(from), reversed(codes)) : decode_shape(from, codes);
    if (!to) fail(ErrorKind::value, "an array of shape ", from, " cannot take the shape ", codes);
    return reverse ? reversed(*to) : *to;
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {reshape(b.dy, b.spec(0).shape)}; }
};

struct Reshape : ReshapeBase {
  Shape target_shape;
  bool keep_highest = false;

  static void declare(Schema<Reshape>& op) {
    op.name("reshape", "Reshape").elementwise();
    op.doc("A copy with another shape. The method of the same name makes a view.");
    declare_shape(op);
    op.param("target_shape", &Reshape::target_shape, "An older form of `shape`: 0 is inferred.");
    op.param("keep_highest", &Reshape::keep_highest, "With `target_shape`, keep the first extent.");
  }
  Spec infer(const Array& data) const {
    if (shape.rank() > 0) return {new_shape(data.shape(), shape), data.dtype()};
    Shape codes;
    for (index_t extent : target_shape) {
      codes.push_back(keep_highest && codes.rank() == 0 ? 0 : extent == 0 ? -1 : extent);
    }
    return {new_shape(data.shape(), codes), data.dtype()};
  }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
};

struct ReshapeView : ReshapeBase {
  bool literal = false;

  static void declare(Schema<ReshapeView>& op) {
    op.name("_reshape").doc("A view with another shape.");
    declare_shape(op);
    op.param("literal", &ReshapeView::literal, "The shape has no codes: 0 is an empty axis.");
  }
  Array compute(Device&, const Array& data) const {
    const bool exact = literal && shape.size() == data.size();
    return data.reshaped(exact ? shape : new_shape(data.shape(), shape));
  }
};

struct Transpose {
  Shape axes;

  static void declare(Schema<Transpose>& op) {
    op.name("transpose").doc("A copy with its axes in another order.");
    op.input("data", "The array.");
    op.param("axes", &Transpose::axes, "The old axis behind each new one; by default, reversed.");
  }
  // Reorders one value for each axis of `shape`.
  Shape permuted(const Shape& values, const Shape& shape) const {
    if (axes.rank() == 0) return reversed(values);
    Shape result, uses = Shape::filled(shape.rank(), 0);
    for (index_t axis : axes) {
      result.push_back(values[shape.normalize_axis(axis)]);
      ++uses[shape.normalize_axis(axis)];
    }
    if (uses != Shape::filled(shape.rank(), 1)) {
      fail(ErrorKind::value, "`axes` is ", axes, ", but must name each axis of ", shape, " once");
    }
    return result;
  }
  Spec infer(const Array& data) const {
    return {permuted(data.shape(), data.shape()), data.dtype()};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    device.copy_strided(out.shape(), {out, 0, out.shape().strides()},
                        {data, 0, permuted(data.shape().strides(), data.shape())});
  }
  Gradients gradient(const Backward& b) const {
    Shape inverse = axes;
    for (index_t i = 0; i < axes.rank(); ++i) inverse[axes.normalize_axis(axes[i])] = i;
    return {call(Transpose{inverse}, {b.dy})};
  }
};

struct BroadcastTo {
  Shape shape;

  static void declare(Schema<BroadcastTo>& op) {
    op.name("broadcast_to").method().doc("A copy in which axes of extent 1 are stretched.");
    op.input("data", "The array.");
    op.param("shape", &BroadcastTo::shape, "The result's shape; 0 keeps an extent.");
  }
  Spec infer(const Array& data) const {
    const index_t added = shape.rank() - data.shape().rank();
    if (added < 0)
      fail(ErrorKind::value, "shape ", data.shape(), " cannot be broadcast to ", shape);
    Shape result = shape;
    for (index_t axis = added; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) result[axis] = data.shape()[axis - added];
    }
    broadcast_strides(data.shape(), result);
    return {result, data.dtype()};
  }
  void forward(Device&, const Array& out, const Array& data) const { broadcast_into(out, data); }
  Gradients gradient(const Backward& b) const { return {sum_to(b.dy, b.spec(0).shape)}; }
};

}  // namespace

WIDEND_REGISTER(Reshape, ReshapeView, Transpose, BroadcastTo);

Array reshape(const Array& array, const Shape& shape) {
  return call(ReshapeView{{shape}, true}, {array});
}

Array broadcast_to(const Array& array, const Shape& shape) {
  if (shape.size() == 0) return Array::zeros({shape, array.dtype()}, array.context());
  return array.shape() == shape ? array : call(BroadcastTo{shape}, {array});
}

}  // namespace widend
