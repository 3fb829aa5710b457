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
    op.doc(
        "Gathers slices along an axis by index. In the result, the shape of `indices` replaces "
        "that axis.");
    op.input("a", "The input array.");
    op.input("indices", "The indices of the slices, of any dtype; floats truncate.")
        .own_dtype()
        .kept();
    op.param("axis", &Take::axis, "The axis to gather along.");
    op.param("mode", &Take::mode,
             "What an index outside [0, extent) does: 'clip' uses the nearest valid one, 'wrap' "
             "takes it modulo the extent, and 'raise' is an error.",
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
              {"indices", "the indexed axis of `a`"});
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
        .doc("Selects the slices along an axis whose entry in a mask is nonzero.");
    op.input("data", "The input array.")
        .sparse()
        .input("index", "The mask, with an entry for each slice.")
        .own_dtype();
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
    op.doc(
        "A copy of `old_tensor` with some rows replaced. If an index repeats, its last row is "
        "kept.");
    op.input("old_tensor", "The input array.")
        .input("index_vector", "The indices of the rows to replace.")
        .own_dtype()
        .kept();
    op.input("new_tensor", "The new rows, one for each index in `index_vector`.");
  }
  Spec infer(const Spec& old, const Spec& ids, const Spec& rows) const {
    old.shape.normalize_axis(0);
    if (ids.shape.rank() != 1 || rows.shape != ids.shape + old.shape.slice(1)) {
      fail(ErrorKind::value, "`index_vector` has shape ", ids.shape, " and `new_tensor` has shape ",
           rows.shape,
           ", but they must be a vector of indices and as many rows of `old_tensor`, which has "
           "shape ",
           old.shape);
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
