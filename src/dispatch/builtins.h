// The operators that dispatch and autograd need for their own work. src/ops defines the table, so
// nothing below it names an operator or includes one's header.
#pragma once

#include "autograd/tape.h"
#include "widend/strided_view.h"

namespace widend {

struct Builtins {
  // These record themselves if the thread is recording. `out` may be no array.
  Array (*identity)(const Array& array, const Array& out);
  Array (*add)(const Array& a, const Array& b, const Array& out);
  Array (*subtract)(const Array& a, const Array& b);
  Array (*astype)(const Array& array, DType dtype);
  Array (*real)(const Array& array);
  Array (*to_dense)(const Array& array);
  Array (*concat)(Arrays arrays, index_t axis);
  Array (*flat_view)(const Array& array, index_t offset, const Shape& shape);
  Array (*reshape)(const Array& array, const Shape& shape);

  // The rest do not. The headers of src/ops describe them.
  Array (*full)(const Shape& shape, const Scalar& value, DType dtype, Context context);
  Array (*zeros)(const Shape& shape, DType dtype, Context context);
  Array (*iota)(index_t count, Context context);
  Array (*in_storage)(const Array& array, SType stype);
  bool (*all_equal)(const Array& a, const Array& b);
  index_t (*checksum)(const Array& bytes);
  Array (*add_row_sparse)(Arrays terms);
  std::function<void()> (*plan_accumulate)(const Array& sparse, const Array& term);
  Gradient (*stored_rows_gradient)(const Array& rows);
  Gradient (*view_gradient)(const Shape& shape, index_t offset, const Shape& view, Gradient inner);
  Gradient (*strided_gradient)(const Shape& whole, const StridedView& view, const Array& dy);
  Array (*try_defer)(const std::shared_ptr<const Operation>& operation, Context context,
                     const Spec& result, Arrays inputs, const Array& out);
};

extern const Builtins builtins;

}  // namespace widend
