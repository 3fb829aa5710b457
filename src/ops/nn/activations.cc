// Activation functions that are chosen by name.
#include "ops/common/elementwise.h"
#include "ops/math/special_math.h"
#include "ops/nn/layers.h"

namespace widend {
namespace {

template <class Op>
struct ActivationFunction : Unary<Op, Types::floats> {
  static constexpr bool kHeavy = true;
  static void declare(Schema<Op>& op) { ActivationFunction::describe(op, "_activation", ""); }
};

// relu between layers. Its gradient reads the result, which the next layer keeps anyway.
struct LayerRelu : Unary<LayerRelu, Types::floats> {
  static constexpr bool kDerivativeOfOutput = true;

  static void declare(Schema<LayerRelu>& op) { describe(op, "_activation", ""); }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return x <= 0 ? T(0) : x;
  }
  template <class T>
  WIDEND_INLINE static T derivative(T y) {
    return y > 0 ? T(1) : T(0);
  }
};

struct SoftRelu : ActivationFunction<SoftRelu> {
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    // log(1 + small), corrected for what the addition rounds away.
    const T small = math::exp(-std::fabs(x)), sum = 1 + small;
    return (x <= 0 ? 0 : x) + (math::log(sum) + (small - (sum - 1)) / sum);
  }
  template <class T>
  WIDEND_INLINE static T derivative(T x) {
    return math::sigmoid(x);
  }
  static Array derivative_array(const Array& x) { return call("sigmoid", {x}); }
};

struct Leaky : ActivationFunction<Leaky> {
  double leak = 0;

  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return x * derivative(x);
  }
  template <class T>
  WIDEND_INLINE T derivative(T x) const {
    return x > 0 ? 1 : T(leak);
  }
};

struct Elu : ActivationFunction<Elu> {
  double depth = 1, scale = 1;

  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return T(scale) * (x > 0 ? x : T(depth) * math::expm1(x));
  }
  template <class T>
  WIDEND_INLINE T derivative(T x) const {
    return T(scale) * (x > 0 ? 1 : T(depth) * math::exp(x));
  }
  Array derivative_array(const Array& x) const {
    const Array above = call("broadcast_greater", {x, number_like(x, 0)}), below = 1 - above;
    return scale * (above + below * depth * math::exp(x * below));
  }
};

struct Gelu : ActivationFunction<Gelu> {
  static constexpr double kRootOfHalf = 0.7071067811865476, kPeak = 0.3989422804014327;

  template <class T>
  WIDEND_INLINE static T share(T x) {
    return T(0.5) + T(0.5) * math::erf(x * T(kRootOfHalf));
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return (x < -40 ? -40 : x) * share(x);
  }
  template <class T>
  WIDEND_INLINE static T derivative(T x) {
    return share(x) + (std::fabs(x) > 40 ? 0 : x * T(kPeak) * math::exp(T(-0.5) * x * x));
  }
  static Array derivative_array(const Array& x) {
    return 0.5 + 0.5 * call("erf", {x * kRootOfHalf}) + x * kPeak * math::exp(-0.5 * x * x);
  }
};

// The second operand is the slope below 0.
struct Prelu : Binary<Prelu, Types::floats> {
  static void declare(Schema<Prelu>& op) { describe(op.name("_activation"), kKeepInputs, ""); }
  template <class T>
  WIDEND_INLINE T operator()(T x, T leak) const {
    return x > 0 ? x : x * leak;
  }
  static Array above(const Array& x) { return call("broadcast_greater", {x, number_like(x, 0)}); }
  static Array lhs_gradient(const Backward& b) {
    return call("where", {above(b.input(0)), b.dy, b.dy * b.input(1)});
  }
  static Array rhs_gradient(const Backward& b) { return b.dy * -call("relu", {-b.input(0)}); }
};

struct Activation {
  enum class Kind { relu, sigmoid, softrelu, softsign, tanh } act_type = Kind::relu;
  static constexpr const char* kNames[] = {"relu", "sigmoid", "softrelu", "softsign", "tanh"};

  static void declare(Schema<Activation>& op) {
    op.name("Activation")
        .composite()
        .doc(
            "An activation function. 'softrelu' is log(1 + exp(x)); the others are the operators "
            "of those names.");
    op.input("data", "The input array, of a float dtype.").sparse();
    op.param("act_type", &Activation::act_type, "Which activation function to apply.",
             {kNames[0], kNames[1], kNames[2], kNames[3], kNames[4]})
        .required();
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    const bool keeps_sparsity = act_type == Kind::relu || act_type == Kind::tanh;
    return {data.shape, data.dtype, keeps_sparsity ? data.stype : SType::dense};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    if (act_type == Kind::relu && in[0].is_dense() && !out) return call(LayerRelu(), in);
    return act_type == Kind::softrelu ? call(SoftRelu(), in, out)
                                      : call(kNames[static_cast<int>(act_type)], {in[0]}, out);
  }
};

struct LeakyRelu {
  enum class Kind { elu, gelu, leaky, prelu, rrelu, selu } act_type = Kind::leaky;
  double slope = 0.25, lower_bound = 0.125, upper_bound = 0.334;

  static void declare(Schema<LeakyRelu>& op) {
    op.name("LeakyReLU")
        .composite()
        .elementwise()
        .promotes(Promotion::common)
        .doc(
            "Relatives of relu. Below 0, 'leaky' is slope * x, 'prelu' is gamma * x, and 'elu' is "
            "slope * (exp(x) - 1). "
            "'rrelu' draws each element's slope in training mode, and else takes their mean. "
            "'selu' is the self-normalising elu, and 'gelu' is x times its normal probability.");
    op.input("data", "The input array, of a float dtype.");
    op.input("gamma",
             "For 'prelu': a vector with a slope for each position along axis 1, or an array that "
             "broadcasts to `data`.")
        .optional();
    op.param("act_type", &LeakyRelu::act_type, "Which activation function to apply.",
             {"elu", "gelu", "leaky", "prelu", "rrelu", "selu"});
    op.param("slope", &LeakyRelu::slope, "The negative slope of 'leaky', or the alpha of 'elu'.");
    op.param("lower_bound", &LeakyRelu::lower_bound,
             "The lower bound of the random slope of 'rrelu'.");
    op.param("upper_bound", &LeakyRelu::upper_bound,
             "The upper bound of the random slope of 'rrelu'.");
  }
  // The shape in which `gamma` broadcasts against the data.
  static Shape aligned(const Shape& gamma, const Shape& data) {
    return gamma.rank() == 1 && data.rank() > 2 ? gamma + Shape::filled(data.rank() - 2, 1) : gamma;
  }
  bool takes(index_t) const { return act_type == Kind::prelu; }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    if (in.size() > 1 && in[0].shape) in[1].fill_shape(Shape{in[0].extent(in[0].rank() > 1)});
  }
  Spec infer(Specs in) const {
    const Spec* gamma = optional_input(in, 1, act_type == Kind::prelu, "gamma", "act_type='prelu'");
    const Spec& data = in[0];
    require_dtype(Types::floats, data.dtype, "data");
    if (gamma && broadcast_shapes(data.shape, aligned(gamma->shape, data.shape)) != data.shape)
      require_same_shape(data, "data", *gamma, "gamma");
    return {data.shape, result_dtype(Promotion::common, in)};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Array& x = in[0];
    switch (act_type) {
      case Kind::elu: return call(Elu{{}, slope}, in, out);
      case Kind::gelu: return call(Gelu(), in, out);
      case Kind::leaky: return call(Leaky{{}, slope}, in, out);
      case Kind::prelu: {
        const Shape shape = aligned(in[1].shape(), x.shape());
        return call(Prelu(), {x, shape == in[1].shape() ? in[1] : reshape(in[1], shape)}, out);
      }
      case Kind::selu: return call(Elu{{}, 1.6732632423543772, 1.0507009873554805}, in, out);
      case Kind::rrelu: break;
    }
    if (!is_training()) return call(Leaky{{}, (lower_bound + upper_bound) / 2}, in, out);
    return call(Prelu(), {x, uniform_like(x, lower_bound, upper_bound)}, out);
  }
};

}  // namespace

WIDEND_REGISTER(Activation, LeakyRelu);

bool is_relu_activation(const Operation& operation) {
  return &operation.info == &info_of<Activation>() &&
         parameters_of<Activation>(operation).act_type == Activation::Kind::relu;
}

}  // namespace widend
