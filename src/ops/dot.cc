// The matrix product.
#include "ops/elementwise.h"

namespace widend {
namespace {

struct Dot {
  enum class Stype { dense };

  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<Stype> forward_stype = {};

  static void declare(Schema<Dot>& op) {
    op.name("dot").doc(
        "Sums products over the last axis of `lhs` and the first axis of `rhs`. "
        "Two vectors give shape (1,).");
    op.input("lhs", "The left factor, of a float dtype.").kept();
    op.input("rhs", "The right factor, of the same dtype.").kept();
    op.param("transpose_a", &Dot::transpose_a, "Sum over the first axis of `lhs` instead.");
    op.param("transpose_b", &Dot::transpose_b, "Sum over the last axis of `rhs` instead.");
    op.param("forward_stype", &Dot::forward_stype, "The result's storage type.", {"default"});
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
    const Shape shape = a.rest + b.rest;
    return {shape.rank() ? shape : Shape{1}, lhs.dtype()};
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& rhs) const {
    const Split a(lhs.shape(), transpose_a), b(rhs.shape(), !transpose_b);
    device.gemm(out.reshaped({a.rest.size(), b.rest.size()}),
                {lhs.reshaped(a.matrix()), transpose_a}, {rhs.reshaped(b.matrix()), transpose_b});
  }
  Gradients gradient(const Backward& back) const {
    const Split left(back.spec(0).shape, transpose_a), right(back.spec(1).shape, !transpose_b);
    const Array dy = reshape(back.dy, {left.rest.size(), right.rest.size()});
    Gradients result(2);
    if (back.wants(0)) {
      const Array b = reshape(back.input(1), right.matrix());
      const Array da = transpose_a ? call(Dot{transpose_b, true}, {b, dy})
                                   : call(Dot{false, !transpose_b}, {dy, b});
      result[0] = reshape(da, back.spec(0).shape);
    }
    if (back.wants(1)) {
      const Array a = reshape(back.input(0), left.matrix());
      const Array db = transpose_b ? call(Dot{true, transpose_a}, {dy, a})
                                   : call(Dot{!transpose_a, false}, {a, dy});
      result[1] = reshape(db, back.spec(1).shape);
    }
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(Dot);

}  // namespace widend
