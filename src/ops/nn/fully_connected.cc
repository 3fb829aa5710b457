// The dense layer.
#include "ops/common/elementwise.h"
#include "ops/sparse/sparse_products.h"

namespace widend {
namespace {

struct FullyConnected {
  index_t num_hidden = 0;
  bool no_bias = false, flatten = true;

  static void declare(Schema<FullyConnected>& op) {
    op.name("FullyConnected").also_in_sparse().composed_gradient();
    op.doc("A linear layer: data @ weight.T + bias. A csr `data` is not made dense.");
    op.input("data", "The inputs, of a float dtype.").kept();
    op.input("weight", "The weight matrix, of shape (num_hidden, input features).")
        .kept()
        .input("bias", "The bias, of shape (num_hidden,).")
        .optional();
    op.param("num_hidden", &FullyConnected::num_hidden, "The number of output features.")
        .required();
    op.param("no_bias", &FullyConnected::no_bias,
             "If true, the layer has no bias and `bias` must be left out.");
    op.param("flatten", &FullyConnected::flatten,
             "Flatten all axes after the first into the features. Otherwise only the last axis "
             "holds them.");
  }
  // How many of the first axes count samples.
  index_t outer_axes(const Shape& shape) const { return flatten ? 1 : shape.rank() - 1; }
  Shape matrix(const Shape& shape) const {
    return {shape.slice(0, outer_axes(shape)).size(), shape.slice(outer_axes(shape)).size()};
  }

  bool takes(index_t) const { return !no_bias; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    index_t features = kUnknownExtent;
    if (in[0].rank() > 0) features = known_size(in[0].shape->slice(outer_axes(*in[0].shape)));
    in[1].fill_shape(Shape{num_hidden, features});
    if (in[0].rank() == 2 || !flatten) in[0].fill_extent(-1, in[1].extent(1));
    if (!no_bias) in[2].fill_shape(Shape{num_hidden});
  }
  Spec infer(Specs in) const {
    const Shape& shape = in[0].shape;
    require_rank(in[0], "data", 1);
    require_dtype(Types::floats, in[0].dtype, "data");
    require_same_dtype(in[0], "data", in[1], "weight");
    require_shape(in[1], "weight", {num_hidden, matrix(shape)[1]});
    if (const Spec* bias = optional_input(in, 2, !no_bias, "bias", "no_bias=False")) {
      require_same_dtype(in[0], "data", *bias, "bias");
      if (bias->shape != Shape{num_hidden, 1}) require_shape(*bias, "bias", {num_hidden});
    }
    return {shape.slice(0, outer_axes(shape)) + Shape{num_hidden}, in[0].dtype};
  }
  void add_bias(const Array& out, Arrays in) const {
    if (!no_bias) call("broadcast_add", {out, densified(in[2], "bias").flat()}, out);
  }
  void forward(Device& device, const Array& out, Arrays in) const {
    const Shape rows = matrix(in[0].shape());
    device.gemm(out.reshaped({1, rows[0], num_hidden}), {in[0].reshaped(Shape{1} + rows), false},
                {in[1].reshaped({1, num_hidden, rows[1]}), true});
    add_bias(out, in);
  }
  std::optional<SType> infer_storage(Specs) const { return SType::dense; }
  Array sparse_form(const Spec& result, Arrays in) const {
    const Array data = in[0].shape().rank() == 2
                           ? in[0]
                           : densified(in[0], "data").reshaped(matrix(in[0].shape()));
    const Array out = dense_dot(data, in[1], false, true).reshaped(result.shape);
    add_bias(out, in);
    return out;
  }
  Gradients gradient(const Backward& b) const {
    const Shape rows = matrix(b.spec(0).shape);
    const Array dy = reshape(b.dy, {rows[0], num_hidden});
    Gradients result(b.inputs());
    if (b.wants(0)) result[0] = reshape(dense_dot(dy, b.stored(1), false, false), b.spec(0).shape);
    if (b.wants(1))
      result[1] =
          dot(dy, b.spec(0).shape.rank() == 2 ? b.stored(0) : reshape(b.input(0), rows), true);
    if (!no_bias && b.wants(2)) result[2] = reshape(sum_to(dy, {num_hidden}), b.spec(2).shape);
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(FullyConnected);

Array linear(const Array& data, const Array& weight, const Array& bias) {
  return call(FullyConnected{weight.shape()[0], false, false}, {data, weight, bias});
}

}  // namespace widend
