// Sums of squares, which cost a row_sparse array only its stored rows.
#include "device/transfer.h"
#include "ops/common/reduction.h"

namespace widend {
namespace {

struct SquareSum : Reduction {
  static void declare(Schema<SquareSum>& op) {
    op.name("_square_sum")
        .composed_gradient()
        .doc(
            "Sums squares over axes. With `keepdims`, the sums of a row_sparse array's rows are "
            "row_sparse.");
    declare_axes(op);
    op.sparse().kept().info.is_method = false;
  }
  bool keeps_rows(const Spec& data) const {
    return data.stype == SType::row_sparse && keepdims && !reduced_axes(data.shape)[0];
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[0].sparse_gradient = in[0].stype == SType::row_sparse;
  }
  Spec infer(const Spec& data) const {
    Spec spec = Reduction::infer(data);
    if (keeps_rows(data)) spec.stype = SType::row_sparse;
    return spec;
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    const auto sums = [&](const Array& values, const Shape& shape) {
      const Array out = Array::uninitialized(shape, result.dtype, values.context());
      const Array squares = call("square", {astype(values, working_dtype(result.dtype))});
      sum_into(out, squares, kept_shape(values.shape()));
      return out;
    };
    if (result.is_dense()) return sums(in[0], result.shape);
    SparseParts parts = in[0].parts();
    parts.values = sums(parts.values, kept_shape(parts.values.shape()));
    return Array::sparse(SType::row_sparse, result.shape, parts);
  }
  Gradients gradient(const Backward& b) const {
    const Array dy = aligned(b.dy, b), x = b.stored(0);
    if (x.stype() != SType::row_sparse || is_recording()) return {b.input(0) * (dy * 2)};
    SparseParts parts = x.parts();
    const Array factors = dy.shape()[0] == 1 ? dy : take(dy, parts.indices, 0);
    parts.values = parts.values * (factors * 2);
    return {Array::sparse(SType::row_sparse, x.shape(), parts)};
  }
};

}  // namespace

WIDEND_REGISTER(SquareSum);

}  // namespace widend
