// The matrix product.
#include "ops/common/elementwise.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/sparse_products.h"

namespace widend {
namespace {

// A factor as a matrix of `shape`, in its own storage type.
Array as_factor(const Array& array, const Shape& shape) {
  if (array.is_dense()) return array.reshaped(shape);
  if (array.shape() == shape) return array;
  const SparseParts parts = array.parts();
  // Each stored row becomes one or more of the matrix's.
  const index_t stored = parts.indices.size(), pieces = stored ? shape[0] / array.shape()[0] : 0;
  const Array rows = parts.indices.reshaped({stored, 1}) * pieces + iota(pieces, array.context());
  return Array::sparse(SType::row_sparse, shape,
                       {parts.values.reshaped({rows.size(), shape[1]}), rows.flat(), {}});
}

struct Dot {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<SType> forward_stype = {};
  bool keeps_rows = false;  // For gradients: a result with only some rows is row_sparse.

  static void declare(Schema<Dot>& op) {
    op.name("dot").also_in_sparse().composed_gradient();
    op.doc(
        "Sums products over the last axis of `lhs` and the first axis of `rhs`. "
        "Two vectors give shape (1,).\n\n"
        "No sparse factor is made dense. csr times a dense or row_sparse matrix is row_sparse "
        "with `transpose_a`, and a dense matrix times csr is csr. Other results are dense.");
    op.input("lhs", "The left operand, of a float dtype.").kept();
    op.input("rhs", "The right operand, with the dtype of `lhs`.").kept();
    op.param("transpose_a", &Dot::transpose_a,
             "Contract the first axis of `lhs`, and not its last.");
    op.param("transpose_b", &Dot::transpose_b,
             "Contract the last axis of `rhs`, and not its first.");
    op.param("forward_stype", &Dot::forward_stype, "The result's storage type.",
             {"default", "row_sparse", "csr"});
  }

  // An operand's summed axis, and its other axes.
  struct Split {
    index_t summed;
    Shape rest;
    bool summed_first;

    Split(const Spec& spec, bool first) : summed_first(first) {
      const Shape& shape = spec.shape;
      if (shape.rank() == 0)
        fail(ErrorKind::value, "`lhs` and `rhs` must each have at least one axis");
      // A row_sparse vector can only be a column.
      summed_first |= spec.stype == SType::row_sparse && shape.rank() == 1;
      summed = shape[first ? 0 : shape.rank() - 1];
      rest = first ? shape.slice(1) : shape.slice(0, shape.rank() - 1);
    }
    Shape matrix() const {
      return summed_first ? Shape{summed, rest.size()} : Shape{rest.size(), summed};
    }
  };

  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    share_extent(in[0], transpose_a ? 0 : -1, in[1], transpose_b ? -1 : 0);
    in[1].sparse_gradient = in[0].stype == SType::csr && !transpose_a && !transpose_b;
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    require_same_dtype(lhs, "lhs", rhs, "rhs");
    require_dtype(Types::floats, lhs.dtype, "lhs");
    const Split a(lhs, transpose_a), b(rhs, !transpose_b);
    if (a.summed != b.summed) {
      fail(ErrorKind::value, "shapes ", lhs.shape, " and ", rhs.shape,
           " cannot be multiplied: the contracted axes have ", a.summed, " and ", b.summed,
           " elements");
    }
    return {at_least_one_axis(a.rest + b.rest), lhs.dtype, forward_stype.value_or(SType::dense)};
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& rhs) const {
    if (!out.is_dense()) {
      const Array dense = call(Dot{transpose_a, transpose_b}, {lhs, rhs});
      return out.set_parts(in_storage(dense, out.stype()).parts());
    }
    const Split a(lhs.spec(), transpose_a), b(rhs.spec(), !transpose_b);
    device.gemm(out.reshaped({1, a.rest.size(), b.rest.size()}),
                {lhs.reshaped(Shape{1} + a.matrix()), transpose_a},
                {rhs.reshaped(Shape{1} + b.matrix()), transpose_b});
  }

  // As in MXNet.
  SType usual_stype(SType lhs, SType rhs) const {
    if (lhs == SType::csr && rhs != SType::csr && transpose_a && !transpose_b) {
      return SType::row_sparse;
    }
    return lhs == SType::dense && rhs == SType::csr && !transpose_a ? SType::csr : SType::dense;
  }
  std::optional<SType> infer_storage(Specs in) const {
    if (forward_stype) return forward_stype;
    const Split a(in[0], transpose_a), b(in[1], !transpose_b);
    const bool is_matrix_product =
        at_least_one_axis(a.rest + b.rest) == Shape{a.rest.size(), b.rest.size()};
    return is_matrix_product ? usual_stype(in[0].stype, in[1].stype) : SType::dense;
  }
  Array sparse_form(const Spec& result, Arrays in) const {
    const Array &lhs = in[0], &rhs = in[1];
    const Split a(lhs.spec(), transpose_a), b(rhs.spec(), !transpose_b);
    const Product product = matrix_product({as_factor(lhs, a.matrix()), a.summed_first},
                                           {as_factor(rhs, b.matrix()), !b.summed_first});
    if (result.shape != product.shape) {
      return in_storage(product.stored_as(SType::dense).reshaped(result.shape), result.stype);
    }
    const bool by_rows = keeps_rows && product.rows && !product.columns;
    return product.stored_as(by_rows ? SType::row_sparse : result.stype);
  }

  // A factor as a matrix. One that is sparse stays so, and its partner's gradient may then be too.
  static Array factor(const Backward& back, index_t i, const Split& split) {
    const Array stored = back.stored(i);
    if (stored.shape() == split.matrix()) return stored;
    return is_recording() ? reshape(stored, split.matrix()) : as_factor(stored, split.matrix());
  }
  static Array in_shape(const Array& gradient, const Shape& shape) {
    if (gradient.shape() == shape) return gradient;
    if (gradient.stype() != SType::row_sparse || gradient.shape()[0] != shape[0] ||
        is_recording()) {
      return reshape(gradient, shape);
    }
    SparseParts parts = gradient.parts();
    parts.values = parts.values.reshaped(parts.indices.shape() + shape.slice(1));
    return Array::sparse(SType::row_sparse, shape, parts);
  }
  Gradients gradient(const Backward& back) const {
    const Split left(back.spec(0), transpose_a), right(back.spec(1), !transpose_b);
    const bool turns_a = left.summed_first, turns_b = !right.summed_first;
    const Array dy = reshape(back.dy, {left.rest.size(), right.rest.size()});
    const auto times = [](const Array& x, bool turns_x, const Array& y, bool turns_y) {
      return call(Dot{turns_x, turns_y, {}, true}, {x, y});
    };
    Gradients result(2);
    if (back.wants(0)) {
      const Array b = factor(back, 1, right);
      result[0] = in_shape(turns_a ? times(b, turns_b, dy, true) : times(dy, false, b, !turns_b),
                           back.spec(0).shape);
    }
    if (back.wants(1)) {
      const Array a = factor(back, 0, left);
      result[1] = in_shape(turns_b ? times(dy, true, a, turns_a) : times(a, !turns_a, dy, false),
                           back.spec(1).shape);
    }
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(Dot);

Array dot(const Array& a, const Array& b, bool transpose_a, bool transpose_b) {
  return call(Dot{transpose_a, transpose_b}, {a, b});
}

Array dense_dot(const Array& a, const Array& b, bool transpose_a, bool transpose_b) {
  return call(Dot{transpose_a, transpose_b, SType::dense}, {a, b});
}

}  // namespace widend
