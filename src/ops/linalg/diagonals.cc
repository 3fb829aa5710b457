// Diagonals and triangles of matrices.
#include <cmath>

#include "ops/common/addresses.h"
#include "ops/common/matrices.h"
#include "ops/common/strided.h"

namespace widend {
namespace {

// Diagonal `k` of two axes, as the view's last axis. It lies above the main one if k > 0.
StridedView diagonal_view(const Shape& shape, index_t down, index_t across, index_t k) {
  const Shape strides = shape.strides();
  const index_t row = k < 0 ? min(-(k + 1), shape[down]) + 1 : 0, column = max(k, 0);
  const index_t count = max(0, min(shape[down] - row, shape[across] - column));
  StridedView view;
  for (index_t axis = 0; axis < shape.rank(); ++axis) {
    if (axis == down || axis == across) continue;
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  view.offset = count > 0 ? row * strides[down] + column * strides[across] : 0;
  view.shape.push_back(count);
  view.strides.push_back(count > 1 ? strides[down] + strides[across] : 1);
  return view;
}

StridedView diagonal_view(const Shape& shape, index_t k) {
  return diagonal_view(shape, shape.rank() - 2, shape.rank() - 1, k);
}

index_t distance(index_t offset) { return offset < 0 ? checked_mul(offset, -1) : offset; }

// A huge result costs only the pages of its diagonal.
Array with_diagonal(const Shape& shape, index_t k, const Array& values) {
  const Array out = zeros_like(values, shape);
  const StridedView view = diagonal_view(shape, k);
  if (view.shape.size() > 0) write_view(out, view, values);
  return out;
}

Array copied(const StridedView& view, const Array& array) {
  const Array out = empty_like(array, view.shape);
  copy_view(out, array, view);
  return out;
}

constexpr const char* kOffsetDoc =
    "The diagonal's offset: 0 is the main one, positive is above it, and negative below.";

struct Eye {
  index_t rows = 0, columns = 0, k = 0;
  std::optional<Context> ctx;
  std::optional<DType> dtype;

  static void declare(Schema<Eye>& op) {
    op.name("eye")
        .storage_dtypes(StorageDTypes::taken)
        .doc("A matrix with ones on a diagonal, and zeros elsewhere.");
    op.param("N", &Eye::rows, "The number of rows.").required();
    op.param("M", &Eye::columns, "The number of columns; 0 means N.");
    op.param("k", &Eye::k, kOffsetDoc);
    op.param("ctx", &Eye::ctx, "The result's device; by default the current context.");
    op.param("dtype", &Eye::dtype, "The result's dtype; by default float32.");
  }
  Spec infer(Specs, const Spec* out) const {
    return {{rows, columns ? columns : rows}, dtype.value_or(out ? out->dtype : DType::float32)};
  }
  Array compute(Device&, Arrays, const Array& out) const {
    const Spec spec = infer({}, out ? &out.spec() : nullptr);
    const Context context = ctx.value_or(out ? out.context() : current_context());
    return with_diagonal(spec.shape, k, scalar_array(1, spec.dtype, context));
  }
};

struct ExtractDiag {
  index_t offset = 0;

  static void declare(Schema<ExtractDiag>& op) {
    op.name("linalg.extractdiag", "linalg_extractdiag").doc("A diagonal of each matrix.");
    op.input("A", "A square matrix, or a batch of them on the last two axes.")
        .param("offset", &ExtractDiag::offset, kOffsetDoc);
  }
  Spec infer(const Spec& a) const {
    Stack::square(a.shape, "A");
    return {diagonal_view(a.shape, offset).shape, a.dtype};
  }
  Array compute(Device&, const Array& a) const {
    return copied(diagonal_view(a.shape(), offset), a);
  }
  Gradients gradient(const Backward& b) const {
    return {with_diagonal(b.spec(0).shape, offset, b.dy)};
  }
};

struct MakeDiag {
  index_t offset = 0;

  static void declare(Schema<MakeDiag>& op) {
    op.name("linalg.makediag", "linalg_makediag").doc("Square matrices with given diagonals.");
    op.input("A", "The diagonal elements, along the last axis.")
        .param("offset", &MakeDiag::offset, kOffsetDoc);
  }
  Spec infer(const Spec& a) const {
    const index_t last = a.shape.normalize_axis(-1);
    const index_t side = checked_add(a.shape[last], distance(offset));
    return {a.shape.slice(0, last) + Shape{side, side}, a.dtype};
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    return with_diagonal(result.shape, offset, in[0]);
  }
  Gradients gradient(const Backward& b) const { return {call(ExtractDiag{offset}, {b.dy})}; }
};

struct Diag {
  index_t k = 0, axis1 = 0, axis2 = 1;

  static void declare(Schema<Diag>& op) {
    op.name("diag").rearranges().method().input("data", "The input array.");
    op.doc(
        "Extracts the diagonal of two axes, as the last axis. From a vector, builds the matrix "
        "that has it as a diagonal.");
    op.param("k", &Diag::k, kOffsetDoc);
    op.param("axis1", &Diag::axis1, "The axis of the rows.");
    op.param("axis2", &Diag::axis2, "The axis of the columns.");
  }
  StridedView view(const Shape& shape) const {
    const Shape axes = distinct_axes({axis1, axis2}, shape);
    return diagonal_view(shape, axes[0], axes[1], k);
  }
  Spec infer(const Spec& data) const {
    return data.shape.rank() == 1 ? MakeDiag{k}.infer(data)
                                  : Spec{view(data.shape).shape, data.dtype};
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    const Array& data = in[0];
    if (data.shape().rank() == 1) return with_diagonal(result.shape, k, data);
    return copied(view(data.shape()), data);
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    if (shape.rank() == 1) return MakeDiag{k}.gradient(b);
    return {strided_gradient(shape, view(shape), b.dy)};
  }
};

// The offset of each element of a packed triangle. A lower one is packed by rows, an upper one by
// columns.
struct Packed {
  index_t side, skipped, count;  // `skipped` diagonals are left out, from the main one on.
  bool lower;

  WIDEND_INLINE static index_t before(index_t row) { return row * (row + 1) / 2; }

  // The row in which element `k` of a packed triangle lies.
  WIDEND_INLINE static index_t row_of(index_t k) {
    const auto guess = static_cast<index_t>(std::sqrt(2 * static_cast<double>(k) + 0.25) - 0.5);
    return guess - (before(guess) > k) + (before(guess + 1) <= k);
  }
  WIDEND_INLINE index_t operator()(index_t i) const {
    const index_t k = i % count, row = row_of(k), far = row + skipped, near = k - before(row);
    return (i / count * side + (lower ? far : near)) * side + (lower ? near : far);
  }
};

template <bool kPacks>
struct Packing {
  index_t offset = 0;
  bool lower = true;

  static void declare(Schema<Packing>& op) {
    kPacks ? op.name("linalg.extracttrian", "linalg_extracttrian")
                 .input("A", "A square matrix, or a batch of them on the last two axes.")
           : op.name("linalg.maketrian", "linalg_maketrian").input("A", "The packed triangles.");
    op.doc(kPacks ? "Packs a triangle of each matrix: a lower one by rows, an upper one by columns."
                  : "Square matrices from triangles that `extracttrian` packed.");
    op.param("offset", &Packing::offset,
             "The diagonal at which the triangle starts: positive takes an upper one, and negative "
             "a lower one.");
    op.param("lower", &Packing::lower,
             "If `offset` is 0, whether the triangle is the lower one and not the upper.");
  }
  Packed locator(index_t side) const {
    const index_t skipped = distance(offset), rows = max(0, side - skipped);
    return {side, skipped, checked_mul(rows, rows + 1) / 2, offset == 0 ? lower : offset < 0};
  }
  Array pack(const Array& a, const Shape& shape) const {
    const Array out = empty_like(a, shape);
    gather_at(out, a, locator(Stack(a.shape(), "A").rows));
    return out;
  }
  Array unpack(const Array& a, const Shape& shape) const {
    const Array out = zeros_like(a, shape);
    put_distinct(out, a, locator(Stack(shape, "A").rows), a.size());
    return out;
  }
  Spec infer(const Spec& a) const {
    if constexpr (kPacks) {
      const Stack stack = Stack::square(a.shape, "A");
      return {stack.batch + Shape{locator(stack.rows).count}, a.dtype};
    } else {
      const index_t last = a.shape.normalize_axis(-1), count = a.shape[last];
      const index_t rows = Packed::row_of(min(count, index_t{1} << 60));
      if (Packed::before(rows) != count) {
        fail(ErrorKind::value, "`A` has ", count,
             " elements on its last axis, but a packed triangle has n * (n + 1) / 2 for some n");
      }
      const index_t side = checked_add(rows, distance(offset));
      return {a.shape.slice(0, last) + Shape{side, side}, a.dtype};
    }
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    return kPacks ? pack(in[0], result.shape) : unpack(in[0], result.shape);
  }
  Gradients gradient(const Backward& b) const {
    return {kPacks ? unpack(b.dy, b.spec(0).shape) : pack(b.dy, b.spec(0).shape)};
  }
};

template <class Bits>
struct ClearBeyondDiagonal {
  static constexpr index_t kRun = 64;

  Bits* matrices;
  index_t side, runs;
  bool lower;

  WIDEND_INLINE void operator()(index_t task) const {
    const index_t row = task / runs, diagonal = row % side, start = task % runs * kRun;
    const index_t last = min(start + kRun, lower ? side : diagonal);
    for (index_t c = max(start, lower ? diagonal + 1 : 0); c < last; ++c) {
      matrices[row * side + c] = 0;
    }
  }
};

struct KeepTriangle {
  bool lower = true;

  static void declare(Schema<KeepTriangle>& op) {
    op.name("_triangle").composed_gradient().doc("One triangle of each matrix, and zeros.");
    op.input("A", "A square matrix, or a batch of them on the last two axes.")
        .param("lower", &KeepTriangle::lower, "Keep the lower triangle, and not the upper one.");
  }
  Spec infer(const Spec& a) const {
    Stack::square(a.shape, "A");
    return a;
  }
  Array compute(Device&, const Array& a) const {
    const Array out = copy_of(a);
    keep_triangle(out, lower);
    return out;
  }
  Gradients gradient(const Backward& b) const { return {call(*this, {b.dy})}; }
};

struct SumLogDiag {
  static void declare(Schema<SumLogDiag>& op) {
    op.name("linalg.sumlogdiag", "linalg_sumlogdiag").composite();
    op.doc("The sum of the logarithms of each matrix's diagonal.")
        .input("A", "A square matrix, or a batch of them on the last two axes.");
  }
  Spec infer(const Spec& a) const {
    require_dtype(Types::floats, a.dtype, "A");
    return {at_least_one_axis(Stack::square(a.shape, "A").batch), a.dtype};
  }
  Array compute(Device&, const Array& a) const {
    const Shape batch = Stack(a.shape(), "A").batch;
    const Array logs = call("log", {astype(diagonals(a), working_dtype(a.dtype()))});
    return reshape(astype(sum_to(logs, batch + Shape{1}), a.dtype()), at_least_one_axis(batch));
  }
};

}  // namespace

WIDEND_REGISTER(Eye, ExtractDiag, MakeDiag, Diag, Packing<true>, Packing<false>, KeepTriangle,
                SumLogDiag);

void keep_triangle(const Array& matrices, bool lower) {
  if (matrices.size() == 0) return;
  const index_t side = Stack(matrices.shape(), "A").rows;
  with_bits(matrices.dtype(), [&]<class Bits>() {
    using Clear = ClearBeyondDiagonal<Bits>;
    const index_t runs = ceil_div(side, Clear::kRun);
    for_each(device_of(matrices), matrices.size() / side * runs,
             Clear{matrices.writable<Bits>(), side, runs, lower}, 128);
  });
}

Array identities_like(const Array& matrices) {
  return with_diagonal(matrices.shape(), 0, number_like(matrices, 1));
}

Array triangle(const Array& matrices, bool lower) { return call(KeepTriangle{lower}, {matrices}); }
Array diagonals(const Array& matrices) { return call(ExtractDiag(), {matrices}); }
Array diagonal_matrices(const Array& diagonals) { return call(MakeDiag(), {diagonals}); }

}  // namespace widend
