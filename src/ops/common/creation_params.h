// The parameters of operators that make an array from nothing.
#pragma once

#include "dispatch/schema.h"

namespace widend {

struct CreationParams {
  std::optional<Shape> shape;
  std::optional<Context> ctx;
  std::optional<DType> dtype;

  template <class Op>
  static void declare_output(Schema<Op>& op) {
    op.param("shape", &CreationParams::shape,
             "The result's shape; by default that of `out`, or (1,).");
    op.param("ctx", &CreationParams::ctx, "The result's device; by default the current context.");
    op.param("dtype", &CreationParams::dtype,
             "The result's dtype; by default that of `out`, if given.");
  }

  Spec output(const Spec* out, DType usual = DType::float32) const {
    return {shape ? *shape : out ? out->shape : Shape{1}, dtype.value_or(out ? out->dtype : usual)};
  }
};

// A sampler in the form that takes its shape and dtype from an array.
template <class Sampler>
struct ShapedLike : Sampler {
  static void declare(Schema<ShapedLike>& op) {
    op.name(cat("random.", Sampler::name(), "_like").c_str());
    op.doc(cat("`random_", Sampler::name(), "`, with the shape and dtype of an array.").c_str());
    Sampler::declare_parameters(
        op.input("data", "The array whose shape the result takes.").sparse());
  }
  Spec infer(const Spec& data) const { return Sampler::infer({}, &data); }
  void forward(Device& device, const Array& out, const Array&) const {
    Sampler::forward(device, out);
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace widend
