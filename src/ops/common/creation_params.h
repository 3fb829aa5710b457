// The parameters of operators that make an array from nothing.
#pragma once

#include "dispatch/schema.h"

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
    Sampler::declare_parameters(op.input("data", "The array to imitate.").sparse());
  }
  Spec infer(const Spec& data) const { return Sampler::infer({}, &data); }
  void forward(Device& device, const Array& out, const Array&) const {
    Sampler::forward(device, out);
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace widend
