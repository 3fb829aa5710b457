// Sums and means.
#include "core/transfer.h"
#include "ops/elementwise.h"

namespace widend {
namespace {

// Sums `data` into `out` over the axes where `kept` has extent 1, rounding once.
void sum_into(const Array& out, Array data, const Shape& kept) {
  Device& device = device_of(out);
  if (data.size() == 0) return device.zero(out);
  // Neighbouring axes of one kind act as one; `runs` has their extents, negative if they go.
  Shape runs;
  for (index_t axis = 0; axis < kept.rank(); ++axis) {
    const index_t extent = data.shape()[axis];
    if (extent == 1) continue;
    const bool goes = kept[axis] == 1;
    if (runs.rank() > 0 && (runs[runs.rank() - 1] < 0) == goes) {
      runs[runs.rank() - 1] *= extent;
    } else {
      runs.push_back(goes ? -extent : extent);
    }
  }
  if (data.size() == out.size()) return device.convert(out, data);
  // The longest run goes first, which keeps the wide intermediate sums small.
  while (true) {
    const index_t run = std::min_element(runs.begin(), runs.end()) - runs.begin();
    Shape extents;
    for (index_t extent : runs) extents.push_back(std::abs(extent));
    const Shape three = extents.around(run);
    if (three[0] * three[2] == out.size()) return device.sum(out, data.reshaped(three));
    const Array sums =
        Array::uninitialized({three[0], three[2]}, wide_dtype(data.dtype()), data.context());
    device.sum(sums, data.reshaped(three));
    data = sums;
    runs[run] = 1;
  }
}

struct Reduction {
  std::optional<Shape> axis;
  bool keepdims = false;
  bool exclude = false;

  template <class Op>
  static void declare_axes(Schema<Op>& op) {
    op.method().input("data", "The array.");
    op.param("axis", &Reduction::axis, "The axes to reduce; None or () reduces all of them.");
    op.param("keepdims", &Reduction::keepdims, "Keep each reduced axis, with extent 1.");
    op.param("exclude", &Reduction::exclude, "Reduce the axes that `axis` does not name.");
  }

  // 1 for each axis that is reduced.
  Shape reduced_axes(const Shape& shape) const {
    if (!axis || axis->rank() == 0) return Shape::filled(shape.rank(), 1);
    Shape reduced = Shape::filled(shape.rank(), exclude);
    for (index_t named : *axis) {
      if (std::exchange(reduced[shape.normalize_axis(named)], !exclude) != exclude) {
        fail(ErrorKind::value, "`axis` is ", *axis, ", which names an axis twice");
      }
    }
    return reduced;
  }
  Shape result_shape(const Shape& shape, bool keep) const {
    const Shape reduced = reduced_axes(shape);
    Shape result;
    for (index_t i = 0; i < shape.rank(); ++i) {
      if (keep || !reduced[i]) result.push_back(reduced[i] ? 1 : shape[i]);
    }
    return result;
  }
  Spec infer(const Array& data) const {
    const Shape shape = result_shape(data.shape(), keepdims);
    return {shape.rank() ? shape : Shape{1}, data.dtype()};
  }
  Array stretched(const Array& dy, const Shape& shape) const {
    return broadcast_to(reshape(dy, result_shape(shape, true)), shape);
  }
};

struct Sum : Reduction {
  static void declare(Schema<Sum>& op) {
    op.name("sum", "sum_axis");
    op.doc("Sums over axes. Floats add up in float64 and are rounded once; integers wrap.");
    declare_axes(op);
  }
  void forward(Device&, const Array& out, const Array& data) const {
    sum_into(out, data, result_shape(data.shape(), true));
  }
  Gradients gradient(const Backward& b) const { return {stretched(b.dy, b.spec(0).shape)}; }
};

struct Mean : Reduction {
  static void declare(Schema<Mean>& op) {
    op.name("mean").doc("Averages over axes. An integer mean is rounded towards zero.");
    declare_axes(op);
  }
  // Divides in the wide dtype, which can hold the number of terms.
  static Array averaged(const Array& sums, const Shape& data_shape) {
    const DType wide = wide_dtype(sums.dtype());
    const index_t terms = data_shape.size() / greater(sums.size(), 1);
    return astype(sums, wide) / scalar_array(terms, wide, sums.context());
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const Array sums = Array::uninitialized(out.shape(), wide_dtype(data.dtype()), out.context());
    sum_into(sums, data, result_shape(data.shape(), true));
    device.convert(out, averaged(sums, data.shape()));
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    return {stretched(astype(averaged(b.dy, shape), b.dy.dtype()), shape)};
  }
};

}  // namespace

WIDEND_REGISTER(Sum, Mean);

Array sum_to(const Array& array, const Shape& shape) {
  if (array.shape() == shape) return array;
  const Shape padded = Shape::filled(greater(0, array.shape().rank() - shape.rank()), 1) + shape;
  Shape axes;
  for (index_t axis = 0; axis < array.shape().rank(); ++axis) {
    if (padded[axis] == 1 && array.shape()[axis] != 1) axes.push_back(axis);
  }
  return reshape(axes.rank() ? call(Sum{{axes}}, {array}) : array, shape);
}

}  // namespace widend
