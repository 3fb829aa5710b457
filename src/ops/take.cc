// Choosing and assigning slices by arrays of ids.
#include "core/transfer.h"
#include "ops/csr.h"
#include "ops/elementwise.h"
#include "ops/ids.h"
#include "ops/partial_gradient.h"

namespace widend {
namespace {

struct Take {
  index_t axis = 0;
  OutOfRange mode = OutOfRange::clip;

  static void declare(Schema<Take>& op) {
    op.name("take").takes_complex().method().linear();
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
  Array sparse_form(Arrays in) const {
    const Array &a = in[0], &indices = in[1];
    if (!indices.is_dense() || a.shape().normalize_axis(axis) != 0) return {};
    const Shape shape = infer(a, indices).shape;
    if (a.stype() == SType::csr) {
      const Array rows = csr_rows(a, {indices, rule_for(a.shape()[0], mode)});
      return shape.rank() == 2 ? rows : dense_stand_in(rows, "the result").reshaped(shape);
    }
    const SparseParts stored = a.parts();
    return rows_of(stored.values, {indices, rule_for(a.shape()[0], mode), stored.indices})
        .reshaped(shape);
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

struct BooleanMask {
  index_t axis = 0;

  static void declare(Schema<BooleanMask>& op) {
    op.name("contrib.boolean_mask").composite().doc("The slices whose entry in a mask is not 0.");
    op.input("data", "The array.").input("index", "The mask, with an entry for each slice.");
    op.param("axis", &BooleanMask::axis, "The axis to select along.");
  }
  Array compute(Device&, const Array& data, const Array& index) const {
    if (index.shape() != Shape{data.shape()[data.shape().normalize_axis(axis)]}) {
      fail(ErrorKind::value, "`index` has shape ", index.shape(), ", which does not fit axis ",
           axis, " of shape ", data.shape());
    }
    return take(data, call("_nonzero", {index.detached()}), axis);
  }
};

struct PutRows {
  static void declare(Schema<PutRows>& op) {
    op.name("_setitem_rows").takes_complex().mutates().linear();
    op.doc("Writes rows of an array, seen as a matrix; the last of equal rows wins.");
    op.input("data", "The array to change.");
    op.input("rows", "The rows to write.").kept();
    op.input("values", "A matrix with one row for each.");
  }
  Array compute(Device&, const Array& data, const Array& rows, const Array& values) const {
    require_same_dtype(data, "data", values, "values");
    const Shape& given = values.shape();
    if (given.rank() != 2 || given[0] != rows.size() || given[1] == 0 || data.size() % given[1]) {
      fail(ErrorKind::value, "values of shape ", given, " are not ", rows.size(),
           " rows of an array of shape ", data.shape());
    }
    const Array matrix = in_rows_of(data, given[1]);
    check_ids(rows, matrix.shape()[0], OutOfRange::raise, {"setitem", "rows", "the array"});
    put_rows(matrix, {rows, {.extent = matrix.shape()[0]}}, values);
    return data;
  }
  Gradients gradient(const Backward& b) const {
    const Array dy = in_rows_of(b.dy, b.spec(2).shape[1]);
    return {Array(), Array(), written_rows_gradient({b.input(1), {.extent = dy.shape()[0]}}, dy)};
  }
};

struct IndexCopy {
  static void declare(Schema<IndexCopy>& op) {
    op.name("contrib.index_copy").linear();
    op.doc("A copy with some rows replaced. The last of equal ids wins.");
    op.input("old_tensor", "The array.").input("index_vector", "The rows to replace.").kept();
    op.input("new_tensor", "A row for each of those.");
  }
  Spec infer(const Array& old, const Array& ids, const Array& rows) const {
    require_same_dtype(old, "old_tensor", rows, "new_tensor");
    const index_t extent = old.shape()[old.shape().normalize_axis(0)];
    if (ids.shape().rank() != 1 || rows.shape() != ids.shape() + old.shape().slice(1)) {
      fail(ErrorKind::value, "ids of shape ", ids.shape(), " and values of shape ", rows.shape(),
           " are not rows of shape ", old.shape());
    }
    check_ids(ids, extent, OutOfRange::raise, {"index_copy", "index_vector", "`old_tensor`"});
    return old.spec();
  }
  void forward(Device& device, const Array& out, const Array& old, const Array& ids,
               const Array& rows) const {
    device.convert(out, old);
    put_rows(as_matrix(out), {ids, {.extent = out.shape()[0]}}, as_matrix(rows));
  }
  Gradients gradient(const Backward& b) const {
    const Array ids = b.input(1);
    const Shape& rows = b.spec(2).shape;
    const Array written =
        written_rows_gradient({ids, {.extent = b.dy.shape()[0]}}, as_matrix(b.dy));
    return {b.wants(0) ? call(*this, {b.dy, ids, zeros_like(b.dy, rows)}) : Array(), Array(),
            written.reshaped(rows)};
  }
};

}  // namespace

WIDEND_REGISTER(Take, Positions, BooleanMask, PutRows, IndexCopy);

Array take(const Array& array, const Array& ids, index_t axis) {
  return call(Take{axis}, {array, ids});
}

}  // namespace widend
