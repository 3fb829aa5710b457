// The matrix product.
#include "ops/csr.h"
#include "ops/elementwise.h"
#include "ops/sparse_products.h"

namespace widend {
namespace {

struct Dot {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<SType> forward_stype = {};

  static void declare(Schema<Dot>& op) {
    op.name("dot").also_in_sparse().composed_gradient();
    op.doc(
        "Sums products over the last axis of `lhs` and the first axis of `rhs`. "
        "Two vectors give shape (1,).\n\n"
        "The first csr factor is not made dense. csr times a matrix is dense, or row_sparse "
        "with `transpose_a`; a dense matrix times csr is csr.");
    op.input("lhs", "The left factor, of a float dtype.").kept();
    op.input("rhs", "The right factor, of the same dtype.").kept();
    op.param("transpose_a", &Dot::transpose_a, "Sum over the first axis of `lhs` instead.");
    op.param("transpose_b", &Dot::transpose_b, "Sum over the last axis of `rhs` instead.");
    op.param("forward_stype", &Dot::forward_stype, "The result's storage type.",
             {"default", "row_sparse", "csr"});
  }

  // An operand's summed axis, and its other axes.
  struct Split {
    index_t summed;
    Shape rest;
    bool summed_first;

    Split(const Shape& shape, bool first) : summed_first(first) {
      if (shape.rank() == 0) fail(ErrorKind::value, "a factor needs at least one axis");
      summed = shape[first ? 0 : shape.rank() - 1];
      rest = first ? shape.slice(1) : shape.slice(0, shape.rank() - 1);
    }
    Shape matrix() const {
      return summed_first ? Shape{summed, rest.size()} : Shape{rest.size(), summed};
    }
  };

  Spec infer(const Array& lhs, const Array& rhs) const {
    require_same_dtype(lhs, "lhs", rhs, "rhs");
    require_dtype(Types::floats, lhs.dtype(), "lhs");
    const Split a(lhs.shape(), transpose_a), b(rhs.shape(), !transpose_b);
    if (a.summed != b.summed) {
      fail(ErrorKind::value, "shapes ", lhs.shape(), " and ", rhs.shape(),
           " do not fit: the summed axes have ", a.summed, " and ", b.summed, " elements");
    }
    return {at_least_one_axis(a.rest + b.rest), lhs.dtype(), forward_stype.value_or(SType::dense)};
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& rhs) const {
    if (!out.is_dense()) {
      const Array dense = call(Dot{transpose_a, transpose_b}, {lhs, rhs});
      return out.set_parts(in_storage(dense, out.stype()).parts());
    }
    const Split a(lhs.shape(), transpose_a), b(rhs.shape(), !transpose_b);
    device.gemm(out.reshaped({1, a.rest.size(), b.rest.size()}),
                {lhs.reshaped(Shape{1} + a.matrix()), transpose_a},
                {rhs.reshaped(Shape{1} + b.matrix()), transpose_b});
  }

  // `other` is summed over its first axis, or with `last` over its last.
  static Array csr_product(const Array& csr, bool transposed, Array other, bool last) {
    if (last || other.stype() == SType::csr) other = dense_stand_in(other, "the other factor");
    if (last) other = move_axis(other, -1, 0);
    if (other.shape().rank() != 2) other = as_matrix(dense_stand_in(other, "the other factor"));
    return transposed ? csr_transposed_times(csr, other) : csr_times(csr, other);
  }
  // The transpose of a dense or row_sparse matrix. That of a row_sparse one is csr.
  static Array turned(const Array& matrix) {
    if (matrix.is_dense()) return move_axis(matrix, 1, 0);
    const SparseParts parts = matrix.parts();
    const index_t rows = matrix.shape()[1], stored = parts.indices.size();
    return Array::sparse(
        SType::csr, reversed(matrix.shape()),
        {move_axis(parts.values, 1, 0).flat(), broadcast_to(parts.indices, {rows, stored}).flat(),
         iota(rows + 1, matrix.context()) * stored});
  }
  Array sparse_form(Arrays in) const {
    const Array &lhs = in[0], &rhs = in[1];
    const Shape shape = infer(lhs, rhs).shape;
    Array result;
    bool sparse = shape.rank() == 2;
    if (lhs.stype() == SType::csr) {
      result = csr_product(lhs, transpose_a, rhs, transpose_b);
      sparse &= transpose_a && !transpose_b && rhs.stype() != SType::csr;
    } else if (rhs.stype() == SType::csr) {
      result = turned(csr_product(rhs, !transpose_b, lhs, !transpose_a));
      sparse &= !transpose_a && lhs.is_dense();
    } else {
      return {};
    }
    const SType usual = !sparse ? SType::dense : transpose_a ? SType::row_sparse : SType::csr;
    if (shape.rank() != 2) result = dense_stand_in(result, "the product").reshaped(shape);
    return in_storage(result, forward_stype.value_or(usual));
  }

  // A factor as a matrix. One that is sparse stays so, and its partner's gradient may then be too.
  static Array factor(const Backward& back, index_t i, const Split& split) {
    return back.spec(i).stype == SType::csr ? back.stored(i)
                                            : reshape(back.input(i), split.matrix());
  }
  static Array in_shape(const Array& gradient, const Shape& shape) {
    return gradient.shape() == shape ? gradient : reshape(gradient, shape);
  }
  Gradients gradient(const Backward& back) const {
    const Split left(back.spec(0).shape, transpose_a), right(back.spec(1).shape, !transpose_b);
    const Array dy = reshape(back.dy, {left.rest.size(), right.rest.size()});
    Gradients result(2);
    if (back.wants(0)) {
      const Array b = factor(back, 1, right);
      const Array da = transpose_a ? call(Dot{transpose_b, true}, {b, dy})
                                   : call(Dot{false, !transpose_b}, {dy, b});
      result[0] = in_shape(da, back.spec(0).shape);
    }
    if (back.wants(1)) {
      const Array a = factor(back, 0, left);
      const Array db = transpose_b ? call(Dot{true, transpose_a}, {dy, a})
                                   : call(Dot{!transpose_a, false}, {a, dy});
      result[1] = in_shape(db, back.spec(1).shape);
    }
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(Dot);

Array dot(const Array& a, const Array& b, bool transpose_a, bool transpose_b) {
  return call(Dot{transpose_a, transpose_b}, {a, b});
}

}  // namespace widend
