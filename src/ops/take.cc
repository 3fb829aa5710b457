// Choosing and assigning slices by arrays of ids.
#include "core/transfer.h"
#include "ops/elementwise.h"
#include "ops/ids.h"
#include "ops/partial_gradient.h"

namespace widend {
namespace {

struct Take {
  index_t axis = 0;
  OutOfRange mode = OutOfRange::clip;

  static void declare(Schema<Take>& op) {
    op.name("take").method();
    op.doc("Picks slices along an axis, which the shape of `indices` replaces in the result.");
    op.input("a", "The array.");
    op.input("indices", "The positions, of any dtype; floats truncate.").kept();
    op.param("axis", &Take::axis, "The axis to pick along.");
    op.param("mode", &Take::mode,
             "For a position outside [0, extent): use the nearest, take it modulo the extent, or "
             "raise.",
             {"clip", "wrap", "raise"});
  }
  Spec infer(const Array& a, const Array& indices) const {
    const Shape& shape = a.shape();
    const index_t along = shape.normalize_axis(axis);
    check_ids(indices, shape[along], mode, {"take", "indices", "that axis of `a`"});
    return {shape.slice(0, along) + indices.shape() + shape.slice(along + 1), a.dtype()};
  }
  void forward(Device& device, const Array& out, const Array& a, const Array& indices) const {
    const Array table = a.reshaped(a.shape().around(a.shape().normalize_axis(axis)));
    device.gather(out, table, {indices, rule_for(table.shape()[1], mode)});
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const index_t along = shape.normalize_axis(axis);
    return {lookup_gradient(shape, along, {b.input(1), rule_for(shape[along], mode)}, b.dy), {}};
  }
};

struct FromEnd {
  index_t extent;

  template <class T>
  WIDEND_INLINE T operator()(T id) const {
    return T(0) > id ? add(id, static_cast<T>(extent)) : id;
  }
};

struct Positions {
  index_t axis = 0;
  index_t extent = 0;

  static void declare(Schema<Positions>& op) {
    op.name("_index").doc(
        "An index array as int64 positions in [0, extent), checked as in Python.");
    op.input("index", "The index array.");
    op.param("axis", &Positions::axis, "The axis that it indexes.").required();
    op.param("extent", &Positions::extent, "That axis's extent.").required();
  }
  Array compute(Device&, const Array& index) const {
    if (extent < 0) fail(ErrorKind::value, "`extent` must be at least 0, not ", extent);
    check_ids(index, extent, OutOfRange::from_end, {"index", "index", cat("axis ", axis)});
    return mapped(FromEnd{extent}, astype(index, DType::int64));
  }
};

struct Nonzero {
  static void declare(Schema<Nonzero>& op) {
    op.name("_nonzero").doc("The flat positions of the elements that are not zero, as int64.");
    op.input("data", "The array.");
  }
  Array compute(Device&, const Array& data) const { return nonzero(data); }
};

struct PutRows {
  static void declare(Schema<PutRows>& op) {
    op.name("_setitem_rows").mutates().doc("matrix[rows] = values; the last of equal rows wins.");
    op.input("matrix", "The matrix to change.");
    op.input("rows", "The rows to write.");
    op.input("values", "One row of values for each.");
  }
  Array compute(Device&, const Array& matrix, const Array& rows, const Array& values) const {
    require_same_dtype(matrix, "matrix", values, "values");
    if (matrix.shape().rank() != 2 || values.shape() != Shape{rows.size(), matrix.shape()[1]}) {
      fail(ErrorKind::value, "values of shape ", values.shape(), " do not fit ", rows.size(),
           " rows of shape ", matrix.shape());
    }
    check_ids(rows, matrix.shape()[0], OutOfRange::raise, {"setitem", "rows", "the array"});
    put_rows(matrix, {rows, {.extent = matrix.shape()[0]}}, values);
    return matrix;
  }
};

}  // namespace

WIDEND_REGISTER(Take, Positions, Nonzero, PutRows);

}  // namespace widend
