// The parameters of operators that make an array from nothing.
#pragma once

#include "core/schema.h"

namespace widend {

struct Source {
  std::optional<Shape> shape;
  std::optional<Context> ctx;
  std::optional<DType> dtype;

  template <class Op>
  static void declare_output(Schema<Op>& op) {
    op.param("shape", &Source::shape, "The result's shape; by default that of `out`, or (1,).");
    op.param("ctx", &Source::ctx, "Where to put the result; by default the current context.");
    op.param("dtype", &Source::dtype, "The result's dtype; by default that of `out`, if given.");
  }

  Spec output(const Array& out, DType usual = DType::float32) const {
    return {shape ? *shape
            : out ? out.shape()
                  : Shape{1},
            dtype.value_or(out ? out.dtype() : usual)};
  }
};

}  // namespace widend
