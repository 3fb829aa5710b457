// What the operators on stacks of matrices share. The last two axes are a matrix's.
#pragma once

#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {

// A matrix operand's shape.
struct Stack {
  Shape batch;
  index_t rows, columns;

  Stack(const Shape& shape, std::string_view name) {
    if (shape.rank() < 2)
      fail(ErrorKind::value, "`", name, "` has shape ", shape, ", but must have 2 or more axes");
    batch = shape.slice(0, shape.rank() - 2);
    rows = shape[shape.rank() - 2];
    columns = shape[shape.rank() - 1];
  }
  static Stack square(const Shape& shape, std::string_view name) {
    const Stack stack(shape, name);
    if (stack.rows != stack.columns) {
      fail(ErrorKind::value, "`", name, "` has shape ", shape, ", but its matrices must be square");
    }
    return stack;
  }
};

// The array as (count, rows, columns).
inline Array as_stack(const Array& array) {
  const Stack stack(array.shape(), "A");
  return array.reshaped({stack.batch.size(), stack.rows, stack.columns});
}

// Has `change` work on the array itself, or on a float32 copy that is then rounded back into it.
inline void in_working_dtype(const Array& array, FunctionRef<void(const Array&)> change) {
  const Array work = astype(array, working_dtype(array.dtype()));
  change(work);
  if (is_half(array.dtype())) device_of(array).convert(array, work);
}

// Zeroes the other side of the diagonal, in place.
void keep_triangle(const Array& matrices, bool lower);

// Identity matrices with the shape and dtype of these.
Array identities_like(const Array& matrices);

// ---- Operators, as in ops.h ----

Array product(const Array& a, const Array& b, bool transpose_a = false, bool transpose_b = false,
              double alpha = 1);
Array triangle(const Array& matrices, bool lower = true);
Array diagonals(const Array& matrices);
Array diagonal_matrices(const Array& diagonals);

// The inverse of the lower triangle of `a`, or of its transpose, times `b`; or `b` times that.
Array solved(const Array& a, const Array& b, bool transpose, bool right);

inline Array transposed(const Array& matrices) { return move_axis(matrices, -1, -2); }

}  // namespace widend
