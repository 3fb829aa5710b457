// One element of each line, chosen by an id.
#include "ops/common/addresses.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"

namespace widend {
namespace {

struct Pick {
  // Up to this extent, a whole gradient costs less than sorting the offsets of a partial one.
  static constexpr index_t kFewChoices = 8;

  index_t axis = -1;
  bool keepdims = false;
  OutOfRange mode = OutOfRange::clip;

  static void declare(Schema<Pick>& op) {
    op.name("pick", "choose_element_0index").rearranges().method().linear();
    op.doc("Picks one element along an axis, for each position on the other axes.");
    op.input("data", "The input array.");
    op.input("index",
             "The index to pick at each position, in the shape of the result. Floats truncate.")
        .own_dtype()
        .kept();
    op.param("axis", &Pick::axis, "The axis to pick along.");
    op.param("keepdims", &Pick::keepdims, "Keep the picked axis, with extent 1.");
    op.param("mode", &Pick::mode,
             "What an index out of range does: 'clip' uses the nearest valid one, and 'wrap' takes "
             "it modulo the extent.",
             {"clip", "wrap"});
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    if (!in[0].has_whole_shape() || in[1].shape) return;
    const Shape& shape = *in[0].shape;
    const index_t at = shape.normalize_axis(axis);
    in[1].fill_shape(shape.rank() > 1 ? shape.slice(0, at) + shape.slice(at + 1) : Shape{1});
  }
  Spec infer(const Spec& data, const Spec& index) const {
    const index_t at = data.shape.normalize_axis(axis);
    const Shape before = data.shape.slice(0, at), after = data.shape.slice(at + 1);
    const Shape kept = before + Shape{1} + after, dropped = before + after;
    if (index.shape != kept && index.shape != dropped) {
      fail(ErrorKind::value, "`index` has shape ", index.shape, ", but picking along axis ", axis,
           " of shape ", data.shape, " needs ", dropped);
    }
    return {keepdims ? kept : at_least_one_axis(dropped), data.dtype};
  }
  void check_values(const Array& data, const Array& index) const {
    check_ids(index, data.shape()[data.shape().normalize_axis(axis)], mode,
              {"index", "the picked axis of `data`"});
  }
  Along locator(const Shape& shape, const Array& index) const {
    const Shape three = around_or_flat(shape, axis);
    return {Reader(index), rule_for(three[1], mode), 1, three[2]};
  }
  void forward(Device&, const Array& out, const Array& data, const Array& index) const {
    gather_at(out, data, locator(data.shape(), index));
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const Array index = b.input(1);
    const Along along = locator(shape, index);
    if (along.rule.extent > kFewChoices) return {gathered_gradient(shape, b.dy, along), {}};
    const Array dx = zeros_like(b.dy, shape);
    put_distinct(dx, b.dy, along, b.dy.size());
    return {dx, Array()};
  }
};

struct BatchTake {
  static void declare(Schema<BatchTake>& op) {
    op.name("batch_take")
        .rearranges()
        .composite()
        .doc("Picks one element from each row: a[i, indices[i]].");
    op.input("a", "The array, whose last axis is picked from.");
    op.input("indices", "The index to pick in each row of `a`.").own_dtype();
  }
  Spec infer(const Spec& a, const Spec& indices) const {
    const index_t last = a.shape.normalize_axis(-1), rows = a.shape.slice(0, last).size();
    if (indices.shape.size() != rows) {
      fail(ErrorKind::value, "`indices` has shape ", indices.shape, ", but `a` has ", rows,
           " rows");
    }
    return {indices.shape, a.dtype};
  }
  static index_t width(const Array& a) { return a.shape()[a.shape().rank() - 1]; }
  void check_values(const Array& a, const Array& indices) const {
    check_ids(indices, width(a), OutOfRange::raise, {"indices", "the last axis of `a`"});
  }
  Array compute(Device&, const Array& a, const Array& indices) const {
    const index_t rows = indices.shape().size();
    const Array picked = call(Pick(), {reshape(a, {rows, width(a)}), reshape(indices, {rows})});
    return reshape(picked, indices.shape());
  }
};

struct FillElement {
  static void declare(Schema<FillElement>& op) {
    op.name("fill_element_0index").storage_dtypes(StorageDTypes::taken).composed_gradient();
    op.doc("A copy of a matrix in which element [i, rhs[i]] is mhs[i].");
    op.input("lhs", "The matrix to copy.").input("mhs", "The value to write in each row.");
    op.input("rhs", "The column to write in each row.").own_dtype().kept();
  }
  Spec infer(const Spec& lhs, const Spec& mhs, const Spec& rhs) const {
    if (lhs.shape.rank() != 2 || mhs.shape != Shape{lhs.shape[0]} || rhs.shape != mhs.shape) {
      fail(ErrorKind::value, "`lhs`, `mhs` and `rhs` have shapes ", lhs.shape, ", ", mhs.shape,
           " and ", rhs.shape,
           ", but must be a matrix and two vectors with an element for each of its rows");
    }
    return {lhs.shape, result_dtype(Promotion::common, lhs, mhs)};
  }
  void check_values(const Array& lhs, const Array&, const Array& rhs) const {
    check_ids(rhs, lhs.shape()[1], OutOfRange::raise, {"rhs", "axis 1 of `lhs`"});
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& mhs,
               const Array& rhs) const {
    device.convert(out, lhs);
    put_distinct(out, astype(mhs, out.dtype()),
                 Along{Reader(rhs), {.extent = lhs.shape()[1]}, 1, 1}, rhs.size());
  }
  Gradients gradient(const Backward& b) const {
    const Array columns = b.input(2).detached();
    return {call(*this, {b.dy, zeros_like(b.dy, columns.shape()), columns}),
            call(Pick(), {b.dy, columns}), Array()};
  }
};

struct OneHot {
  struct Hot {
    Reader ids;
    index_t depth;

    WIDEND_INLINE index_t operator()(index_t i) const {
      const index_t id = ids.id(i);
      return id >= 0 && id < depth ? i * depth + id : kNoRow;
    }
  };

  index_t depth = 0;
  Scalar on_value = 1.0, off_value = 0.0;
  DType dtype = DType::float32;

  static void declare(Schema<OneHot>& op) {
    op.name("one_hot")
        .storage_dtypes(StorageDTypes::taken)
        .method()
        .doc(
            "One-hot encodes indices along a new last axis. An index out of range gives only "
            "`off_value`.");
    op.input("indices", "The class indices, of any dtype; floats truncate.").own_dtype();
    op.param("depth", &OneHot::depth, "The number of classes, which is the extent of the new axis.")
        .required();
    op.param("on_value", &OneHot::on_value, "The value at each index.");
    op.param("off_value", &OneHot::off_value, "The value at all other positions.");
    op.param("dtype", &OneHot::dtype, "The result's dtype.");
  }
  Spec infer(const Spec& indices) const {
    require_at_least(0, depth, "depth");
    require_fill_value(dtype, on_value);
    require_fill_value(dtype, off_value);
    return {indices.shape + Shape{depth}, dtype};
  }
  void check_values(const Array& indices) const {
    if (depth > 0) check_ids(indices, depth, OutOfRange::clip, {"indices", "`depth`"});
  }
  void forward(Device&, const Array& out, const Array& indices) const {
    const Array on = number_like(out, on_value);
    broadcast_into(out, number_like(out, off_value));
    put_distinct(out, on, Hot{Reader(indices), depth}, indices.size());
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

}  // namespace

WIDEND_REGISTER(Pick, BatchTake, FillElement, OneHot);

}  // namespace widend
