// Layers that only old models use.
#include "device/transfer.h"
#include "ops/common/configured.h"
#include "ops/common/reduction.h"
#include "ops/nn/windows.h"

namespace widend {
namespace {

struct ConvolutionV1 : WindowParams {
  index_t num_filter = 0, num_group = 1, workspace = 1024;
  bool no_bias = false, cudnn_off = false;
  enum class Tuning { off, limited_workspace, fastest };
  std::optional<Tuning> cudnn_tune;
  std::optional<ImageLayout> layout;

  static void declare(Schema<ConvolutionV1>& op) {
    constexpr const char* kIgnored = "Ignored; accepted for compatibility with MXNet.";
    op.name("Convolution_v1").composite().doc("An older name of `Convolution`.");
    op.input("data", "The input images.").input("weight", "The filters.");
    op.input("bias", "The bias of each filter.").optional();
    declare_steps(declare_kernel(op).required());
    op.param("num_filter", &ConvolutionV1::num_filter, "The number of filters.").required();
    op.param("num_group", &ConvolutionV1::num_group, "The number of groups of channels.");
    op.param("workspace", &ConvolutionV1::workspace, kIgnored);
    op.param("no_bias", &ConvolutionV1::no_bias, "If true, `bias` must be left out.");
    op.param("cudnn_tune", &ConvolutionV1::cudnn_tune, kIgnored,
             {"off", "limited_workspace", "fastest"});
    declare_layout(op.param("cudnn_off", &ConvolutionV1::cudnn_off, kIgnored));
  }
  std::shared_ptr<const Operation> convolution() const {
    return configured("Convolution",
                      {{"kernel", kernel},
                       {"stride", stride},
                       {"dilate", dilate},
                       {"pad", pad},
                       {"num_filter", num_filter},
                       {"num_group", num_group},
                       {"no_bias", no_bias},
                       {"layout", layout ? Value(static_cast<index_t>(*layout)) : Value()}});
  }
  bool takes(index_t) const { return !no_bias; }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    convolution()->infer_inputs(in, out);
  }
  Spec infer(Specs in) const { return convolution()->infer(in, nullptr); }
  Array compute(Device&, Arrays in, const Array& out) const {
    return invoke(convolution(), in, out);
  }
};

struct PoolingV1 : WindowParams {
  // Both are in the order of Pooling's choices.
  enum class Kind { max, avg, sum } pool_type = Kind::max;
  enum class Convention { valid, full } pooling_convention = Convention::valid;
  bool global_pool = false;

  static void declare(Schema<PoolingV1>& op) {
    op.name("Pooling_v1")
        .composite()
        .doc(
            "An older form of `Pooling`. Its padding is zeros, for 'max' too, and 'avg' always "
            "divides "
            "by the kernel's size.");
    declare_kernel(op.input("data", "The input images, with their channels on axis 1."));
    op.param("pool_type", &PoolingV1::pool_type, "The reduction over each window.",
             {"max", "avg", "sum"});
    op.param("global_pool", &PoolingV1::global_pool, "Pool over the whole image.");
    op.param("pooling_convention", &PoolingV1::pooling_convention,
             "Whether a last window that overhangs is dropped, or kept.", {"valid", "full"});
    declare_steps(op, false);
  }
  std::shared_ptr<const Operation> pooling(const Shape& padding) const {
    return configured("Pooling", {{"kernel", kernel},
                                  {"pool_type", static_cast<index_t>(pool_type)},
                                  {"global_pool", global_pool},
                                  {"pooling_convention", static_cast<index_t>(pooling_convention)},
                                  {"stride", stride},
                                  {"pad", padding}});
  }
  Spec infer(Specs in) const { return pooling(pad)->infer(in, nullptr); }
  Array compute(Device&, const Spec& result, Arrays in) const {
    if (global_pool || pool_type == Kind::sum) return invoke(pooling(pad), in);
    Windows windows = over(in[0].shape().slice(2));
    Shape widths{0, 0, 0, 0};
    for (index_t a = 0; a < windows.rank; ++a) {
      const WindowAxis& axis = windows[a];
      const index_t end = checked_add(checked_mul(result.shape[2 + a] - 1, axis.step), axis.taps);
      const index_t overhang = pool_type == Kind::avg ? max(end - axis.padded_size(), 0) : 0;
      widths = widths + Shape{-axis.offset, overhang - axis.offset};
    }
    if (std::ranges::max(widths) == 0) return invoke(pooling(pad), in);
    const Array padded = call("pad", in[0], {{"pad_width", widths}});
    return invoke(pooling({}), {&padded, 1});
  }
};

// A copy, to whose gradient `term` is added.
struct AttachGradient {
  Array term;

  // The term depends on the data, so keeping that has a second derivative refused.
  static void declare(Schema<AttachGradient>& op) {
    op.name("_IdentityAttachKLSparseReg").input("data", "").kept();
  }
  Spec infer(const Spec& data) const { return data; }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
  Gradients gradient(const Backward& b) const { return {b.dy + term}; }
};

struct KlSparseness {
  double sparseness_target = 0.1, penalty = 0.001, momentum = 0.9;

  static void declare(Schema<KlSparseness>& op) {
    op.name("IdentityAttachKLSparseReg")
        .composite()
        .doc(
            "A copy of sigmoid activations, whose gradient pulls each unit's mean towards a "
            "target.\n\n"
            "With m = momentum * moving_avg + (1 - momentum) * the batch's mean, the gradient "
            "gains "
            "penalty * ((1 - target) / (1 - m) - target / m). In training mode `moving_avg` "
            "becomes m.");
    op.input("data", "The activations, with the units on axis 1.");
    op.input("moving_avg", "The running mean of each unit.").auxiliary();
    op.param("sparseness_target", &KlSparseness::sparseness_target, "The mean that is wanted.");
    op.param("penalty", &KlSparseness::penalty, "The weight of the Kullback-Leibler divergence.");
    op.param("momentum", &KlSparseness::momentum, "The decay of the running mean.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[1].fill_shape(Shape{in[0].extent(1)});
  }
  Spec infer(Specs in) const {
    require_rank(in[0], "data", 2);
    require_dtype(Types::floats, in[0].dtype, "data");
    require_dtype(Types::floats, in[1].dtype, "moving_avg");
    require_shape(in[1], "moving_avg", {in[0].shape[1]});
    return {in[0].shape, in[0].dtype};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Array data = dense_form(in[0]), moving = in[1].detached();
    if (data.size() == 0 || !(is_training() || is_recording()))
      return call("identity", {data}, out);
    Shape kept = Shape::filled(data.shape().rank(), 1);
    kept[1] = data.shape()[1];
    const Array mean = real_sums(data.detached(), kept).reshaped(kept) / (data.size() / kept[1]);
    const Array moved =
        astype(to_dense(moving), DType::float64).reshaped(kept) * momentum + mean * (1 - momentum);
    const Array term =
        ((1 - sparseness_target) / (1 - moved) - sparseness_target / moved) * penalty;
    const Array stored = astype(moved, moving.dtype()).flat();
    if (is_training() && moving.is_dense()) moving.writable();
    const Array copy = call(AttachGradient{astype(term, data.dtype())}, {data}, out);
    if (is_training()) assign(moving, stored);
    return copy;
  }
};

}  // namespace

WIDEND_REGISTER(ConvolutionV1, PoolingV1, KlSparseness);

}  // namespace widend
