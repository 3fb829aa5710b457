// Putting axes in another order.
#include "dispatch/schema.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

struct Transpose {
  Shape axes;

  static void declare(Schema<Transpose>& op) {
    op.name("transpose")
        .takes_complex()
        .rearranges()
        .composed_gradient()
        .doc("A copy with its axes in another order.");
    op.input("data", "The input array.");
    op.param("axes", &Transpose::axes,
             "The permutation: axis i of the result is axis axes[i] of the input. By default the "
             "order is reversed.");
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
  Spec infer(const Spec& data) const { return {permuted(data.shape, data.shape), data.dtype}; }
  void forward(Device& device, const Array& out, const Array& data) const {
    device.copy_strided(out, StridedView::all_of(out.shape()), data,
                        {0, out.shape(), permuted(data.shape().strides(), data.shape())});
  }
  Gradients gradient(const Backward& b) const {
    Shape inverse = axes;
    for (index_t i = 0; i < axes.rank(); ++i) inverse[axes.normalize_axis(axes[i])] = i;
    return {call(Transpose{inverse}, {b.dy})};
  }
};

struct SwapAxes {
  index_t dim1 = 0, dim2 = 0;

  static void declare(Schema<SwapAxes>& op) {
    op.name("swapaxes", "SwapAxis")
        .takes_complex()
        .rearranges()
        .method()
        .doc("A copy with two axes swapped.");
    op.input("data", "The input array.");
    op.param("dim1", &SwapAxes::dim1, "The axis to swap with `dim2`.")
        .param("dim2", &SwapAxes::dim2, "The axis to swap with `dim1`.");
  }
  Transpose transpose(const Shape& shape) const {
    Shape axes;
    for (index_t axis = 0; axis < shape.rank(); ++axis) axes.push_back(axis);
    const index_t a = shape.normalize_axis(dim1), b = shape.normalize_axis(dim2);
    std::swap(axes[a], axes[b]);
    return {axes};
  }
  Spec infer(const Spec& data) const { return transpose(data.shape).infer(data); }
  void forward(Device& device, const Array& out, const Array& data) const {
    transpose(data.shape()).forward(device, out, data);
  }
  Gradients gradient(const Backward& b) const { return {call(*this, {b.dy})}; }
};

// Both directions are one transpose of six axes. With b for the block size, the deep form is
// (N, b, b, C, H, W) and the spacious one (N, C, H, b, W, b).
template <bool kToSpace>
struct Blocks {
  index_t block_size = 1;

  static void declare(Schema<Blocks>& op) {
    op.name(kToSpace ? "depth_to_space" : "space_to_depth").takes_complex().rearranges().method();
    op.doc(kToSpace ? "Moves channels into square blocks: (N, b*b*C, H, W) to (N, C, H*b, W*b)."
                    : "Moves square blocks into channels: (N, C, H*b, W*b) to (N, b*b*C, H, W).");
    op.input("data", "The input array, of shape (batch, channels, height, width).");
    op.param("block_size", &Blocks::block_size, "The side length b of each square block.")
        .required();
  }
  Spec infer(const Spec& data) const {
    const Shape& s = data.shape;
    const index_t b = block_size, area = checked_mul(b, b);
    if (s.rank() != 4 || b < 1 || (kToSpace ? s[1] % area : s[2] % b + s[3] % b) != 0) {
      fail(ErrorKind::value, "`data` has shape ", s, " and `block_size` is ", b,
           ", but `data` needs 4 axes, with ",
           kToSpace ? "channels divisible by the square of a positive block size"
                    : "height and width divisible by a positive block size");
    }
    return {kToSpace ? Shape{s[0], s[1] / area, checked_mul(s[2], b), checked_mul(s[3], b)}
                     : Shape{s[0], checked_mul(s[1], area), s[2] / b, s[3] / b},
            data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    const Shape& s = (kToSpace ? data : out).shape();
    const index_t b = block_size, channels = s[1] / b / b;
    const Shape deep{s[0], b, b, channels, s[2], s[3]}, spacious{s[0], channels, s[2], b, s[3], b};
    const Transpose order{kToSpace ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 3, 5, 1, 2, 4}};
    order.forward(device, out.reshaped(kToSpace ? spacious : deep),
                  data.reshaped(kToSpace ? deep : spacious));
  }
  Gradients gradient(const Backward& b) const {
    return {call(Blocks<!kToSpace>{block_size}, {b.dy})};
  }
};

}  // namespace

WIDEND_REGISTER(Transpose, SwapAxes, Blocks<true>, Blocks<false>);

Array move_axis(const Array& array, index_t from, index_t to) {
  const index_t moved = array.shape().normalize_axis(from),
                target = array.shape().normalize_axis(to);
  if (moved == target) return array;
  Shape others;
  for (index_t axis = 0; axis < array.shape().rank(); ++axis) {
    if (axis != moved) others.push_back(axis);
  }
  return call(Transpose{others.slice(0, target) + Shape{moved} + others.slice(target)}, {array});
}

}  // namespace widend
