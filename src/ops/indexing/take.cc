// Choosing and assigning slices by arrays of ids.
#include "device/transfer.h"
#include "ops/common/elementwise.h"
#include "ops/common/ids.h"
#include "ops/common/partial_gradient.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

struct Take {
  index_t axis = 0;
  OutOfRange mode = OutOfRange::clip;

  static void declare(Schema<Take>& op) {
    op.name("take").takes_complex().rearranges().method().linear();
    op.doc("Picks slices along an axis, which the shape of `indices` replaces in the result.");
    op.input("a", "The array.");
    op.input("indices", "The positions, of any dtype; floats truncate.").kept();
    op.param("axis", &Take::axis, "The axis to pick along.");
    op.param("mode", &Take::mode,
             "For a position outside [0, extent): use the nearest, take it modulo the extent, or "
             "raise.",
             {"clip", "wrap", "raise"});
  }
  Spec infer(const Spec& a, const Spec& indices) const {
    const Shape& shape = a.shape;
    const index_t along = shape.normalize_axis(axis);
    if (is_complex(indices.dtype))
      fail(ErrorKind::type, "`indices` is ", indices.dtype, ", but ids are real numbers");
    return {shape.slice(0, along) + indices.shape + shape.slice(along + 1), a.dtype};
  }
  void check_values(const Array& a, const Array& indices) const {
    check_ids(indices, a.shape()[a.shape().normalize_axis(axis)], mode,
              {"indices", "that axis of `a`"});
  }
  void forward(Device& device, const Array& out, const Array& a, const Array& indices) const {
    const Array table = a.reshaped(a.shape().around(a.shape().normalize_axis(axis)));
    device.gather(out, table, {indices, rule_for(table.shape()[1], mode)});
  }
  std::optional<SType> infer_storage(Specs in) const {
    if (!in[1].is_dense() || in[0].shape.normalize_axis(axis) != 0) return std::nullopt;
    return in[0].stype == SType::csr && in[1].shape.rank() == 1 ? SType::csr : SType::dense;
  }
  Array sparse_form(const Spec& result, Arrays in) const {
    const Array &a = in[0], &indices = in[1];
    const Shape& shape = result.shape;
    if (a.stype() == SType::csr) {
      const Array rows = csr_rows(a, {indices, rule_for(a.shape()[0], mode)});
      return shape.rank() == 2 ? rows : densified(rows, "the result").reshaped(shape);
    }
    return gather_rows(a, {indices, rule_for(a.shape()[0], mode)}).reshaped(shape);
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const index_t along = shape.normalize_axis(axis);
    return {lookup_gradient(shape, along, {b.input(1), rule_for(shape[along], mode)}, b.dy), {}};
  }
};

struct BooleanMask {
  index_t axis = 0;

  static void declare(Schema<BooleanMask>& op) {
    op.name("contrib.boolean_mask")
        .rearranges()
        .composite()
        .shape_depends_on_values()
        .doc("The slices whose entry in a mask is not 0.");
    op.input("data", "The array.")
        .sparse()
        .input("index", "The mask, with an entry for each slice.");
    op.param("axis", &BooleanMask::axis, "The axis to select along.");
  }
  Spec infer(const Spec& data, const Spec& index) const {
    if (index.shape != Shape{data.shape[data.shape.normalize_axis(axis)]}) {
      fail(ErrorKind::value, "`index` has shape ", index.shape, ", which does not fit axis ", axis,
           " of shape ", data.shape);
    }
    Spec result{data.shape, data.dtype};
    const index_t along = data.shape.normalize_axis(axis);
    result.shape[along] = kUnknownExtent;
    if (data.stype == SType::csr && along == 0) result.stype = SType::csr;
    return result;
  }
  Array compute(Device&, const Array& data, const Array& index) const {
    return take(data, call("_nonzero", {index.detached()}), axis);
  }
};

struct IndexCopy {
  static void declare(Schema<IndexCopy>& op) {
    op.name("contrib.index_copy").storage_dtypes(StorageDTypes::taken).linear();
    op.doc("A copy with some rows replaced. The last of equal ids wins.");
    op.input("old_tensor", "The array.").input("index_vector", "The rows to replace.").kept();
    op.input("new_tensor", "A row for each of those.");
  }
  Spec infer(const Spec& old, const Spec& ids, const Spec& rows) const {
    old.shape.normalize_axis(0);
    if (ids.shape.rank() != 1 || rows.shape != ids.shape + old.shape.slice(1)) {
      fail(ErrorKind::value, "ids of shape ", ids.shape, " and values of shape ", rows.shape,
           " are not rows of shape ", old.shape);
    }
    return {old.shape, result_dtype(Promotion::common, old, rows)};
  }
  void check_values(const Array& old, const Array& ids, const Array&) const {
    check_ids(ids, old.shape()[0], OutOfRange::raise, {"index_vector", "`old_tensor`"});
  }
  void forward(Device& device, const Array& out, const Array& old, const Array& ids,
               const Array& rows) const {
    device.convert(out, old);
    const Lookup lookup{ids, {.extent = out.shape()[0]}};
    if (rows.dtype() == out.dtype()) return put_rows(as_matrix(out), lookup, as_matrix(rows));
    in_batches(ids.size(), as_matrix(rows).shape()[1], [&](index_t first, index_t last) {
      put_rows(as_matrix(out), lookup.part(first, last),
               copy_of(as_matrix(rows).rows(first, last), out.dtype()));
    });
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

WIDEND_REGISTER(Take, BooleanMask, IndexCopy);

Array take(const Array& array, const Array& ids, index_t axis) {
  return call(Take{axis}, {array, ids});
}

}  // namespace widend
