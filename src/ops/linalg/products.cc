// Products of stacks of matrices, and systems with a triangular one.
#include "ops/common/elementwise.h"
#include "ops/common/matrices.h"

namespace widend {
namespace {

// alpha * x, or x + alpha * y, without first rounding alpha to 16 bits.
struct Scaled {
  double alpha;

  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return static_cast<T>(alpha) * x;
  }
  template <class T>
  WIDEND_INLINE T operator()(T x, T y) const {
    return alpha == 0 ? x : x + static_cast<T>(alpha) * y;
  }
};

void require_floats_alike(const Spec& a, const char* a_name, const Spec& b, const char* b_name) {
  require_dtype(Types::floats, a.dtype, a_name);
  require_same_dtype(a, a_name, b, b_name);
}

struct Transposes {
  bool transpose_a = false, transpose_b = false;

  template <class Op>
  static void declare_transposes(Schema<Op>& op) {
    op.param("transpose_a", &Transposes::transpose_a, "Transpose each matrix of the left operand.");
    op.param("transpose_b", &Transposes::transpose_b,
             "Transpose each matrix of the right operand.");
  }
};

struct BatchDot : Transposes {
  double alpha = 1;
  std::optional<SType> forward_stype = {};

  static void declare(Schema<BatchDot>& op) {
    op.name("batch_dot").composed_gradient();
    op.doc("Batched matrix multiplication over the last two axes. The batch axes must be equal.");
    op.input("lhs", "The left matrices, of a float dtype.").kept();
    declare_transposes(op.input("rhs", "The right matrices, with the dtype of `lhs`.").kept());
    op.param("forward_stype", &BatchDot::forward_stype, "The result's storage type.", {"default"});
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    require_floats_alike(lhs, "lhs", rhs, "rhs");
    Stack a(lhs.shape, "lhs"), b(rhs.shape, "rhs");
    if (transpose_a) std::swap(a.rows, a.columns);
    if (transpose_b) std::swap(b.rows, b.columns);
    if (a.batch != b.batch || a.columns != b.rows) {
      fail(ErrorKind::value, "shapes ", lhs.shape, transpose_a ? " transposed" : "", " and ",
           rhs.shape, transpose_b ? " transposed" : "", " cannot be multiplied");
    }
    return {a.batch + Shape{a.rows, b.columns}, lhs.dtype};
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& rhs) const {
    if (out.size() == 0) return;
    device.gemm(as_stack(out), {as_stack(lhs), transpose_a}, {as_stack(rhs), transpose_b}, alpha);
  }
  Gradients gradient(const Backward& b) const {
    Gradients result(2);
    if (b.wants(0)) {
      result[0] = transpose_a ? product(b.input(1), b.dy, transpose_b, true, alpha)
                              : product(b.dy, b.input(1), false, !transpose_b, alpha);
    }
    if (b.wants(1)) {
      result[1] = transpose_b ? product(b.dy, b.input(0), true, transpose_a, alpha)
                              : product(b.input(0), b.dy, !transpose_a, false, alpha);
    }
    return result;
  }
};

constexpr const char* kAlphaDoc =
    "The scalar by which the result of the matrix operation is multiplied.";

template <bool kAdds>
struct Gemm : Transposes {
  double alpha = 1, beta = 1;
  index_t axis = -2;

  static void declare(Schema<Gemm>& op) {
    kAdds ? op.name("linalg.gemm", "linalg_gemm")
                .doc("General matrix multiplication, batched: alpha * A B + beta * C.")
          : op.name("linalg.gemm2", "linalg_gemm2")
                .doc("General matrix multiplication, batched: alpha * A B.");
    op.composite()
        .input("A", "The left matrices of the product.")
        .input("B", "The right matrices of the product.");
    if (kAdds) op.input("C", "The matrices to add, in the result's shape.");
    declare_transposes(op);
    op.param("alpha", &Gemm::alpha, kAlphaDoc);
    if (kAdds) op.param("beta", &Gemm::beta, "The scalar by which C is multiplied.");
    op.param("axis", &Gemm::axis, "The axis of the matrices' rows; their columns are the last.");
  }
  Spec infer(Specs in) const {
    require_floats_alike(in[0], "A", in[1], "B");
    const auto as_matrices = [&](const Spec& array, const char* name) {
      const index_t last = Stack(array.shape, name).batch.rank() + 1;
      if (array.shape.normalize_axis(axis) == last) {
        fail(ErrorKind::value, "`axis` is ", axis,
             ", but the last axis holds the matrices' columns");
      }
      return Spec{with_axis_moved(array.shape, axis, -2), array.dtype};
    };
    Spec result = BatchDot{*this}.infer(as_matrices(in[0], "A"), as_matrices(in[1], "B"));
    result.shape = with_axis_moved(result.shape, -2, axis);
    if constexpr (kAdds) {
      require_same_dtype(in[0], "A", in[2], "C");
      require_shape(in[2], "C", result.shape);
    }
    return result;
  }
  Array compute(Device&, Arrays in) const {
    const Array a = move_axis(in[0], axis, -2), b = move_axis(in[1], axis, -2);
    const Array out = move_axis(product(a, b, transpose_a, transpose_b, alpha), -2, axis);
    if constexpr (kAdds) {
      if (is_recording()) return out + (beta == 0 ? call("zeros_like", {in[2]}) : in[2] * beta);
      map<Types::floats>(Scaled{beta}, out, out, densified(in[2], "C"));
    }
    return out;
  }
};

struct Syrk {
  bool transpose = false;
  double alpha = 1;

  static void declare(Schema<Syrk>& op) {
    op.name("linalg.syrk", "linalg_syrk")
        .composite()
        .doc("The symmetric rank-k product, batched: alpha * A A^T.");
    op.input("A", "A matrix, or a batch of them on the last two axes.")
        .param("transpose", &Syrk::transpose, "Compute A^T A, and not A A^T.");
    op.param("alpha", &Syrk::alpha, kAlphaDoc);
  }
  Spec infer(const Spec& a) const {
    require_dtype(Types::floats, a.dtype, "A");
    const Stack stack(a.shape, "A");
    return {stack.batch + Shape::filled(2, transpose ? stack.columns : stack.rows), a.dtype};
  }
  Array compute(Device&, const Array& a) const {
    return product(a, a, transpose, !transpose, alpha);
  }
};

struct Triangular {
  bool transpose = false, rightside = false, lower = true;
  double alpha = 1;

  template <class Op>
  static void declare_triangle(Schema<Op>& op) {
    op.input("A", "Square matrices, of which only one triangle is read.").kept();
    op.input("B", "The general matrices, with the batch shape of `A`.");
    op.param("transpose", &Triangular::transpose, "Use the transpose of the triangular matrix A.");
    op.param("rightside", &Triangular::rightside,
             "Apply A from the right of B, and not from the left.");
    op.param("lower", &Triangular::lower, "Read the lower triangle of A, and not the upper one.");
    op.param("alpha", &Triangular::alpha, kAlphaDoc);
  }
  Spec infer(const Spec& a, const Spec& b) const {
    require_floats_alike(a, "A", b, "B");
    const Stack square = Stack::square(a.shape, "A"), other(b.shape, "B");
    if (square.batch != other.batch || square.rows != (rightside ? other.columns : other.rows)) {
      fail(ErrorKind::value, "`A` of shape ", a.shape, " cannot be applied from the ",
           rightside ? "right" : "left", " of `B` of shape ", b.shape);
    }
    return b;
  }
};

struct Trmm : Triangular {
  static void declare(Schema<Trmm>& op) {
    op.name("linalg.trmm", "linalg_trmm")
        .composite()
        .doc("Triangular matrix multiplication: alpha * A B, for a triangular A.");
    declare_triangle(op);
  }
  Array compute(Device&, const Array& a, const Array& b) const {
    return rightside ? product(b, triangle(a, lower), false, transpose, alpha)
                     : product(triangle(a, lower), b, transpose, false, alpha);
  }
};

struct Trsm : Triangular {
  static void declare(Schema<Trsm>& op) {
    op.name("linalg.trsm", "linalg_trsm").keeps_output().composed_gradient();
    declare_triangle(
        op.doc("Solves triangular systems: alpha * inverse(A) B, for a triangular A."));
  }
  void forward(Device& device, const Array& out, const Array& a, const Array& b) const {
    if (out.size() == 0) return;
    device.convert(out, b);
    const Array triangles = as_stack(a), systems = as_stack(out);
    const index_t count = systems.shape()[0];
    in_batches(count, (a.size() + b.size()) / count, [&](index_t first, index_t last) {
      in_working_dtype(systems.rows(first, last), [&](const Array& work) {
        const Array these = astype(triangles.rows(first, last), work.dtype());
        device.solve(work, {{these, transpose}, lower, rightside});
        if (alpha != 1) map<Types::floats>(Scaled{alpha}, work, work);
      });
    });
  }
  Gradients gradient(const Backward& b) const {
    const Array back = call(Trsm{{!transpose, rightside, lower}}, {b.input(0), b.dy});
    Gradients result{Array(), alpha == 1 ? back : back * alpha};
    if (b.wants(0)) {
      const bool back_first = transpose == rightside;
      result[0] = triangle(product(back_first ? back : b.output(), back_first ? b.output() : back,
                                   rightside, !rightside, -1),
                           lower);
    }
    return result;
  }
};

struct KhatriRao {
  static void declare(Schema<KhatriRao>& op) {
    op.name("khatri_rao")
        .composite()
        .doc("The Khatri-Rao product: the column-wise Kronecker product of some matrices.");
    op.input("args", "The matrices, with equally many columns.").variadic().sparse();
  }
  Spec infer(Specs matrices) const {
    index_t rows = 1;
    for (const Spec& matrix : matrices) {
      const Shape& shape = matrix.shape;
      if (shape.rank() != 2 || shape[1] != matrices[0].shape[1]) {
        fail(ErrorKind::value, "an input has shape ", shape,
             ", but all must be matrices with the same number of columns");
      }
      rows = checked_mul(rows, shape[0]);
    }
    if (matrices.size() == 1) return matrices[0];
    return {{rows, matrices[0].shape[1]}, result_dtype(Promotion::common, matrices)};
  }
  Array compute(Device&, Arrays matrices) const {
    Array result;
    for (const Array& matrix : matrices) {
      const Shape& shape = matrix.shape();
      if (result) {
        const index_t rows = result.shape()[0];
        result = reshape(reshape(result, {rows, 1, shape[1]}) * matrix,
                         {checked_mul(rows, shape[0]), shape[1]});
      } else {
        result = matrices.size() == 1 ? call("identity", {matrix}) : matrix;
      }
    }
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(BatchDot, Gemm<true>, Gemm<false>, Syrk, Trmm, Trsm, KhatriRao);

Array product(const Array& a, const Array& b, bool transpose_a, bool transpose_b, double alpha) {
  return call(BatchDot{{transpose_a, transpose_b}, alpha}, {a, b});
}

Array solved(const Array& a, const Array& b, bool transpose, bool right) {
  return call(Trsm{{transpose, right}}, {a, b});
}

}  // namespace widend
