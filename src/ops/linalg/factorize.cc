// Factorisations, inverses and determinants.
#include <cmath>

#include "ops/common/matrices.h"
#include "ops/common/slabs.h"

namespace widend {
namespace {

using Routine = FactorizationJob::Routine;

// Throws unless LAPACK's 32-bit integers can count `copies` of a matrix, as its work needs.
Stack factorable(const Spec& a, bool square = true, index_t copies = 1) {
  require_dtype(Types::floats, a.dtype, "A");
  const Stack stack = square ? Stack::square(a.shape, "A") : Stack(a.shape, "A");
  const index_t most = (INT32_MAX - (copies - 1) * kMiB) / copies;
  if (stack.rows > 0 && stack.columns > most / stack.rows) {
    fail(ErrorKind::value, "a matrix of ", stack.rows, " x ", stack.columns,
         " is beyond LAPACK's range, which is ", most, " elements for this factorisation");
  }
  return stack;
}

// Returns each matrix's status. With a `fault`, throws if one failed; they count from `first`.
Array run(const FactorizationJob& job, index_t first = 0, const char* fault = nullptr) {
  Device& device = device_of(job.a);
  const Array status = Array::uninitialized({job.a.shape()[0]}, DType::int32, job.a.context());
  device.factor(status, job);
  if (const auto failed = fault ? device.find_outside(status, 0, 0) : std::nullopt) {
    fail(ErrorKind::value, "matrix ", first + *failed, " of `A` ", fault);
  }
  return status;
}

Array pivots_for(const Array& stack) {
  return Array::uninitialized(stack.shape().slice(0, 2), DType::int32, stack.context());
}

// Calls body(first, last) on batches of the matrices.
void in_batches_of(const Array& a, FunctionRef<void(index_t, index_t)> body) {
  const Stack stack(a.shape(), "A");
  in_batches(stack.batch.size(), stack.rows * stack.columns, body);
}

Array working_copy(const Array& a, index_t first, index_t last) {
  return copy_of(as_stack(a).rows(first, last), working_dtype(a.dtype()));
}

// A copy of `a`, after change(matrices, first) has worked on each batch of it.
Array changed(const Array& a, FunctionRef<void(const Array&, index_t)> change) {
  const Array out = copy_of(a);
  in_batches_of(a, [&](index_t first, index_t last) {
    in_working_dtype(as_stack(out).rows(first, last),
                     [&](const Array& work) { change(work, first); });
  });
  return out;
}

// The lower triangle, mirrored into the upper one.
Array mirrored(const Array& a) {
  const Array lower = triangle(a);
  return lower + transposed(lower) - diagonal_matrices(diagonals(a));
}

// The gradient of `A`, from a formula for stacks of the operands.
Gradients by_matrices(const Backward& b, const ArrayList& operands,
                      FunctionRef<Array(Arrays)> formula) {
  const Shape& shape = b.spec(0).shape;
  return {in_slabs(shape, shape.rank() - 2, operands, formula)};
}

// An operator that gives a square matrix for each square matrix.
struct SquareToSquare {
  Spec infer(const Spec& a) const {
    factorable(a);
    return a;
  }
};

struct Potrf : SquareToSquare {
  static void declare(Schema<Potrf>& op) {
    op.name("linalg.potrf", "linalg_potrf").keeps_output().composed_gradient();
    op.doc("The Cholesky factor: the lower triangular L with A = L L^T.");
    op.input("A", "Symmetric, positive definite matrices. Only the lower triangle is read.");
  }
  Array compute(Device&, const Array& a) const {
    return changed(a, [](const Array& work, index_t first) {
      run({Routine::cholesky, work}, first, "is not positive definite");
      keep_triangle(work, true);
    });
  }
  Gradients gradient(const Backward& b) const {
    return by_matrices(b, {b.output(), b.dy}, [](Arrays in) {
      const Array &l = in[0], inner = mirrored(product(l, in[1], true, false, 0.5));
      return solved(l, solved(l, inner, true, false), false, true);
    });
  }
};

struct Potri : SquareToSquare {
  static void declare(Schema<Potri>& op) {
    op.name("linalg.potri", "linalg_potri").keeps_output().composed_gradient();
    op.doc("Inverts a matrix from its Cholesky factor A: the result is inverse(A A^T).");
    op.input("A", "Square matrices. Only the lower triangle is read.").kept();
  }
  Array compute(Device& device, const Array& a) const {
    return changed(a, [&](const Array& work, index_t first) {
      if (const auto zero = device.find_outside(call("logical_not", {diagonals(work)}), 0, 0)) {
        fail(ErrorKind::value, "matrix ", first + *zero / work.shape()[1], " of `A` is singular");
      }
      const Array inverse = identities_like(work);
      device.solve(inverse, {{work, false}, true, false});
      device.gemm(work, {inverse, true}, {inverse, false});
    });
  }
  Gradients gradient(const Backward& b) const {
    return by_matrices(b, {b.output(), b.input(0), b.dy}, [](Arrays in) {
      const Array &x = in[0], l = triangle(in[1]), &dy = in[2];
      return triangle(product(product(x, dy + transposed(dy)), product(x, l), false, false, -1));
    });
  }
};

struct Inverse : SquareToSquare {
  static void declare(Schema<Inverse>& op) {
    op.name("linalg.inverse", "linalg_inverse").keeps_output().composed_gradient();
    op.doc("The inverse of each matrix. A singular one is an error.")
        .input("A", "A square matrix, or a batch of them on the last two axes.");
  }
  Array compute(Device& device, const Array& a) const {
    return changed(a, [&](const Array& work, index_t first) {
      const Array pivots = pivots_for(work), inverse = identities_like(work);
      run({Routine::lu, work, pivots}, first, "is singular");
      run({Routine::invert, work, pivots, inverse});
      device.convert(work, inverse);
    });
  }
  Gradients gradient(const Backward& b) const {
    return by_matrices(b, {b.output(), b.dy}, [](Arrays in) {
      return product(product(in[0], in[1], true), in[0], false, true, -1);
    });
  }
};

// From the diagonal of an LU factorisation. The exponent is kept apart, so that it cannot overflow.
struct DiagonalProduct {
  Reader factors;
  const int* pivots;
  index_t side;
  Writer determinant, sign, logarithm;

  WIDEND_INLINE void operator()(index_t matrix) const {
    double fraction = 1;
    index_t exponent = 0;
    for (index_t i = 0; i < side; ++i) {
      int own = 0, carried = 0;
      const double factor = std::frexp(factors.get((matrix * side + i) * side + i), &own);
      fraction = std::frexp(fraction * factor, &carried);
      if (pivots[matrix * side + i] != i + 1) fraction = -fraction;
      exponent += own + carried;
    }
    if (determinant) {
      const auto bounded = static_cast<int>(min(max(exponent, -4000), 4000));
      return determinant.set(matrix, fraction == 0 ? 0 : std::ldexp(fraction, bounded));
    }
    sign.set(matrix, fraction > 0 ? 1 : fraction < 0 ? -1 : fraction * fraction);
    // With the fraction in [1, 2), a determinant of 1 has a logarithm of exactly 0.
    logarithm.set(matrix, std::log(2 * std::fabs(fraction)) +
                              static_cast<double>(exponent - 1) * 0.6931471805599453);
  }
};

template <bool kLogarithm>
struct Determinant {
  static void declare(Schema<Determinant>& op) {
    kLogarithm ? op.name("linalg.slogdet", "linalg_slogdet") : op.name("linalg.det", "linalg_det");
    op.doc(kLogarithm ? "The sign of each determinant, and the logarithm of its absolute value."
                      : "The determinant of each matrix.");
    op.input("A", "A square matrix, or a batch of them on the last two axes.")
        .kept()
        .keeps_output()
        .composed_gradient();
  }
  index_t output_count() const { return 1 + kLogarithm; }
  SpecList infer(const Spec& a) const {
    return SpecList(1 + kLogarithm, {at_least_one_axis(factorable(a).batch), a.dtype});
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Array& a = in[0];
    const Stack stack(a.shape(), "A");
    const Shape& shape = specs[0].shape;
    ArrayList results{full(shape, 1, a.dtype(), a.context())};
    // Zeros that are filled batch by batch could not spill. Empty matrices have no batches.
    if (kLogarithm) results.push_back(a.size() > 0 ? empty_like(a, shape) : zeros_like(a, shape));
    in_batches_of(a, [&](index_t first, index_t last) {
      const Array work = working_copy(a, first, last), pivots = pivots_for(work);
      run({Routine::lu, work, pivots});
      const auto result = [&](bool wanted, index_t i) {
        return wanted ? Writer(results[i].view(first, {last - first})) : Writer();
      };
      const DiagonalProduct product{
          Reader(work),           pivots.data<int>(),    stack.rows,
          result(!kLogarithm, 0), result(kLogarithm, 0), result(kLogarithm, 1)};
      for_each_scalar(device, last - first, product, 64 * stack.rows);
    });
    return results;
  }
  // The cofactors are det(A) inverse(A)^T, and a polynomial in A. So for a singular matrix they are
  // the mean of those a small step to either side of it.
  static Array cofactors_if_singular(const Array& a, const Shape& each) {
    const Array wide = astype(a, DType::float64);
    const Array size = sum_to(call("abs", {wide.detached()}), each) / (a.size() / each.size());
    const Array step = identities_like(as_stack(wide)).reshaped(a.shape()) *
                       ((size + call("logical_not", {size}) * 1e-9) * 7.3e-7);
    const auto cofactors = [&](const Array& near) {
      return reshape(call_many(Determinant(), {near})[0], each) *
             transposed(call(Inverse(), {near}));
    };
    return astype((cofactors(wide + step) + cofactors(wide - step)) / 2, a.dtype());
  }
  static bool any_is_zero(const Array& x) {
    return element(call("max", {call("logical_not", {x.detached()})}), 0).as<double>() != 0;
  }
  Gradients gradient(const Backward& b) const {
    const Shape each = Stack(b.spec(0).shape, "A").batch + Shape{1, 1};
    ArrayList operands{b.input(0), reshape(b.dys[kLogarithm], each)};
    if (!kLogarithm) operands.push_back(reshape(b.output(), each));
    return by_matrices(b, operands, [](Arrays in) {
      const Array &a = in[0], &dy = in[1];
      if (!kLogarithm && a.size() > 0 && any_is_zero(in[2]))
        return dy * cofactors_if_singular(a, dy.shape());
      return (kLogarithm ? dy : dy * in[2]) * transposed(call(Inverse(), {a}));
    });
  }
};

struct Gelqf {
  static void declare(Schema<Gelqf>& op) {
    op.name("linalg.gelqf", "linalg_gelqf").keeps_output().composed_gradient();
    op.doc(
        "The LQ factorisation [Q, L]: A = L Q, where L is lower triangular and Q has orthonormal "
        "rows.");
    op.input("A", "Matrices with no more rows than columns.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(const Spec& a) const {
    const Stack stack = factorable(a, false);
    if (stack.rows > stack.columns) {
      fail(ErrorKind::value, "`A` has shape ", a.shape, ", with more rows than columns");
    }
    return {a, {stack.batch + Shape{stack.rows, stack.rows}, a.dtype}};
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Array &a = in[0], l = empty_like(a, specs[1].shape);
    const Array q = changed(a, [&](const Array& work, index_t first) {
      const Array scales = empty_like(work, work.shape().slice(0, 2));
      run({Routine::lq, work, scales});
      const Array part = as_stack(l).rows(first, first + work.shape()[0]);
      device.copy_strided(part, StridedView::all_of(part.shape()), astype(work, l.dtype()),
                          {0, part.shape(), work.shape().strides()});
      run({Routine::form_q, work, scales});
    });
    keep_triangle(l, true);
    return {q, l};
  }
  Gradients gradient(const Backward& b) const {
    return by_matrices(b, {b.output(0), b.output(1), b.dys[0], b.dys[1]}, [](Arrays in) {
      const Array &q = in[0], &l = in[1], &dq = in[2];
      const Array inner = mirrored(product(l, in[3], true) - product(dq, q, false, true));
      return solved(l, dq + product(inner, q), true, false);
    });
  }
};

// Gives each row the sign that makes its largest element positive.
struct FixSigns {
  Reader in;
  Writer out;
  index_t side;

  WIDEND_INLINE void operator()(index_t row) const {
    double largest = 0;
    for (index_t i = row * side; i < (row + 1) * side; ++i) {
      if (std::fabs(in.get(i)) > std::fabs(largest)) largest = in.get(i);
    }
    for (index_t i = row * side; largest < 0 && i < (row + 1) * side; ++i) out.set(i, -in.get(i));
  }
};

struct Syevd {
  static void declare(Schema<Syevd>& op) {
    op.name("linalg.syevd", "linalg_syevd").keeps_output().composed_gradient();
    op.doc(
        "The symmetric eigendecomposition [U, values]: A = U^T diag(values) U, with the "
        "eigenvectors in rows and the eigenvalues ascending.");
    op.input("A", "Symmetric matrices. Only the lower triangle is read.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(const Spec& a) const {
    const Stack stack = factorable(a, true, 2);
    return {a, {stack.batch + Shape{stack.rows}, a.dtype}};
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Array &a = in[0], values = empty_like(a, specs[1].shape);
    const Stack stack(a.shape(), "A");
    const Array vectors = changed(a, [&](const Array& work, index_t first) {
      const Array found = empty_like(work, work.shape().slice(0, 2));
      run({Routine::eigen, work, found}, first, "has eigenvalues that could not be found");
      device.convert(values.view(first * stack.rows, found.shape()), found);
      for_each_scalar(device, found.size(), FixSigns{Reader(work), Writer(work), stack.rows},
                      16 * stack.rows);
    });
    return {vectors, values};
  }
  Gradients gradient(const Backward& b) const {
    return by_matrices(b, {b.output(0), b.output(1), b.dys[0], b.dys[1]},
                       [](Arrays in) { return chain(in[0], in[1], in[2], in[3]); });
  }
  static Array chain(const Array& u, const Array& values, const Array& du, const Array& dvalues) {
    const Shape batch = Stack(u.shape(), "A").batch, side{u.shape()[batch.rank()]};
    const Array gaps =
        reshape(values, batch + side + Shape{1}) - reshape(values, batch + Shape{1} + side);
    // Equal values, those on the diagonal among them, add nothing.
    const Array equal = call("logical_not", {gaps.detached()});
    const Array turns = product(du, u, false, true, 0.5) * ((1 - equal) / (gaps + equal));
    const Array inner = turns + transposed(turns) + diagonal_matrices(dvalues);
    return product(u, product(inner, u), true);
  }
};

}  // namespace

WIDEND_REGISTER(Potrf, Potri, Inverse, Determinant<false>, Determinant<true>, Gelqf, Syevd);

}  // namespace widend
