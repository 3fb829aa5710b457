// What reductions share: their axes, and taking several axes a run at a time.
#pragma once

#include "ops/common/checks.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {

// One pass over (outer, n, inner). `reduced_shape` is the data's shape with that run of axes as
// ones.
struct Pass {
  Array out, in;
  index_t piece;
  Shape reduced_shape = {};
};

// Reduces `data` into `out` over the axes where `kept` has extent 1. The longest run of them goes
// first, which keeps what is carried to later passes small. Without `in_pieces`, each pass is given
// its whole axis as one piece.
void reduce_in_passes(const Array& out, const Array& data, const Shape& kept, DType carried,
                      bool in_pieces, FunctionRef<void(const Pass&)> first,
                      FunctionRef<void(const Pass&)> later);

// Adds up the pieces of a pass, in the wide dtype.
void add_pieces(const Pass& pass);

// Sums an array of any storage type, rounding once.
void sum_into(const Array& out, const Array& data, const Shape& kept);

// The sums as float64 or complex128, which no integers overflow.
Array real_sums(const Array& data, const Shape& kept);

// The operators `mean` and `max` along one axis.
void mean_into(const Array& out, const Array& data, index_t axis);
void max_into(const Array& out, const Array& data, index_t axis);

struct Reduction {
  std::optional<Shape> axis;
  bool keepdims = false;
  bool exclude = false;

  template <class Op>
  static void declare_axes(Schema<Op>& op) {
    op.method().storage_dtypes(StorageDTypes::widened).input("data", "The input array.");
    op.param("axis", &Reduction::axis, "The axes to reduce; None or () reduces all of them.");
    op.param("keepdims", &Reduction::keepdims, "Keep each reduced axis, with extent 1.");
    op.param("exclude", &Reduction::exclude, "Reduce every axis except those that `axis` names.");
  }

  // 1 for each axis that is reduced.
  Shape reduced_axes(const Shape& shape) const;
  Shape kept_shape(const Shape& shape) const;
  Shape result_shape(const Shape& shape) const;

  // How many elements go into each result.
  index_t terms(const Shape& shape) const;

  Spec result(Promotion rule, const Spec& data) const {
    return {result_shape(data.shape), result_dtype(rule, data)};
  }
  Spec infer(const Spec& data) const { return result(Promotion::sum, data); }

  // A result, or its gradient, in a shape that broadcasts against the input's.
  Array aligned(const Array& result, const Backward& b) const {
    return reshape(result, kept_shape(b.spec(0).shape));
  }
};

}  // namespace widend
