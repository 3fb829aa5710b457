// Convolution and its transpose, as matrix products on tiles of unfolded windows.
#include <numeric>

#include "ops/common/ops.h"
#include "ops/common/strided.h"
#include "ops/nn/depthwise.h"
#include "ops/nn/layers.h"
#include "ops/nn/patches.h"

namespace widend {
namespace {

// A convolution ties three arrays: the image under the windows, the weights, and the features with
// one position for each window. Each can be computed from the other two, and each is linear in
// both.
struct Convolve {
  enum Part { kImage, kWeight, kFeatures };

  Windows windows;
  index_t groups = 1, samples = 0, channels = 0, filters = 0;
  Part result = kFeatures;

  static void declare(Schema<Convolve>& op) {
    op.name("_Convolution")
        .composed_gradient()
        .input("data", "")
        .kept()
        .input("weight", "")
        .kept()
        .input("bias", "")
        .optional();
  }
  Shape shape_of(Part part) const {
    if (part == kWeight) return Shape{filters, channels / groups} + windows.own(&WindowAxis::taps);
    return part == kImage ? Shape{samples, channels} + windows.own(&WindowAxis::size)
                          : Shape{samples, filters} + windows.own(&WindowAxis::positions);
  }
  // Which part each of the first two inputs is.
  Part input(index_t i) const {
    return i == 0              ? (result == kImage ? kFeatures : kImage)
           : result == kWeight ? kFeatures
                               : kWeight;
  }

  Spec infer(Specs in) const { return {shape_of(result), in[0].dtype}; }
  void forward(Device& device, const Array& out, Arrays in) const {
    if (out.size() == 0) return;
    out.writable();
    in[0].storage().will_read({in[0].data(), in[0].bytes()});
    if (result == kWeight) return correlate(device, out, in[0], in[1]);
    const Array weight = astype(in[1], working_dtype(out.dtype())),
                bias = in.size() > 2 ? in[2] : Array();
    const Shape matrices{groups, filters / groups, channels / groups * windows.taps()};
    if (result == kImage) {
      if (device.deconvolve(out, windows, in[0], weight.reshaped(matrices), bias)) return;
      return spread(device, out, in[0], weight, bias);
    }
    Windows positions;
    for (index_t a = 0; a < 3; ++a)
      positions.axes[a] = {windows.axes[a].positions, windows.axes[a].positions};
    multiply(device, out, positions, in[0], windows, weight.reshaped(matrices), bias);
  }

  // A tile needs no more memory than the weights do, or else very little.
  static void for_tiles(Device& device, index_t columns, const Shape& matrices,
                        FunctionRef<void(index_t, index_t)> body) {
    in_tiles(device, columns, matrices[0] * (matrices[1] + matrices[2]),
             min(512, min(matrices[1], matrices[2])), body);
  }
  void multiply(Device& device, const Array& out, const Windows& to, const Array& in,
                const Windows& from, const Array& matrices, const Array& bias) const {
    const Shape& shape = matrices.shape();
    // One run of positions moves faster than many short rows.
    const Windows target = to.size() == to.positions() ? at_each_position(to) : to;
    if (device.convolve(out, {in, from, target, matrices, bias})) return;
    if (shape[1] == 1 && slides_along_rows(device, from)) {
      return slide_filters(out, to, in, from, matrices, bias);
    }
    for_tiles(device, samples * from.positions(), shape, [&](index_t first, index_t last) {
      const index_t width = last - first;
      const Array product = empty_like(matrices, {groups, shape[1], width});
      device.gemm(product, {matrices, false},
                  {unfold(in, from, first, last).reshaped({groups, shape[2], width}), false});
      put_columns(out, target, first, product.reshaped({groups * shape[1], width}), bias);
    });
  }

  void correlate(Device& device, const Array& out, const Array& image,
                 const Array& features) const {
    const Shape shape{groups, filters / groups, channels / groups * windows.taps()};
    if (device.correlate(out.reshaped(shape), image, windows, features)) return;
    if (channels == groups && filters == groups && slides_along_rows(device, windows)) {
      return device.convert(out, slide_features(image, windows, features));
    }
    const Array total = Array::zeros({shape, DType::float64}, out.context());
    for_tiles(device, samples * windows.positions(), shape, [&](index_t first, index_t last) {
      const Array left = unfold(features, at_each_position(windows), first, last),
                  part = empty_like(left, shape);
      device.gemm(
          part, {left.reshaped({groups, shape[1], last - first}), false},
          {unfold(image, windows, first, last).reshaped({groups, shape[2], last - first}), true});
      call("broadcast_add", {total, astype(part, DType::float64)}, total);
    });
    device.convert(out, total);
  }

  // The pixels at one offset within a stride are all reached by the same taps, so each such phase
  // is a plain convolution of the features. Every pixel is then written once.
  void spread(Device& device, const Array& out, const Array& features, const Array& weight,
              const Array& bias) const {
    const Shape strides =
        (Shape{groups, filters / groups, channels / groups} + windows.all(&WindowAxis::taps))
            .strides();
    Shape phases = windows.all(&WindowAxis::step);
    for (index_t a = 0; a < 3; ++a) phases[a] = min(phases[a], windows.axes[a].size);
    // Where the stride exceeds the windows, most pixels are reached by no tap.
    const bool starts_from_zeros = !bias && phases.size() > windows.taps();
    if (starts_from_zeros) device.zero(out), out.writable();
    for (index_t number = 0; number < phases.size(); ++number) {
      StridedView taps{
          0, Shape{groups, channels / groups, filters / groups} + windows.all(&WindowAxis::taps),
          Shape{strides[0], strides[2], strides[1]} + strides.slice(3)};
      Windows from, to;
      for (index_t a = 0; a < 3; ++a) {
        const WindowAxis& axis = windows.axes[a];
        const index_t phase = number / phases.strides()[a] % phases[a];
        const index_t common = std::gcd(axis.step, axis.tap_step), period = axis.step / common;
        index_t tap = 0;
        while (tap < axis.taps && (phase - axis.at(0, tap)) % axis.step != 0) ++tap;
        const index_t count = ceil_div(axis.taps - tap, period),
                      positions = ceil_div(axis.size - phase, axis.step);
        from.axes[a] = {axis.positions,
                        positions,
                        count,
                        1,
                        count ? (phase - axis.at(0, tap)) / axis.step : 0,
                        -axis.tap_step / common};
        to.axes[a] = {axis.size, positions, 1, axis.step, phase};
        taps = taps.along(3 + a, tap, count, period);
      }
      if (starts_from_zeros && from.taps() == 0) continue;
      const Array matrices =
          read_view(weight, taps).reshaped({groups, channels / groups, taps.shape.slice(2).size()});
      multiply(device, out, to, features, from, matrices, bias);
    }
  }

  Gradients gradient(const Backward& b) const {
    Gradients gradients(b.inputs());
    for (index_t i = 0; i < 2; ++i) {
      if (!b.wants(i)) continue;
      Convolve other = *this;
      other.result = input(i);
      const Array kept = b.input(1 - i);
      gradients[i] =
          other.input(0) == result ? call(other, {b.dy, kept}) : call(other, {kept, b.dy});
    }
    if (b.inputs() > 2 && b.wants(2)) {
      const Shape& each = b.spec(2).shape;
      gradients[2] = reshape(sum_to(b.dy, each + Shape::filled(windows.rank, 1)), each);
    }
    return gradients;
  }
};

template <bool kTransposed>
struct Convolution : WindowParams {
  Shape adj, target_shape;
  index_t num_filter = 0, num_group = 1, workspace = kTransposed ? 512 : 1024;
  bool no_bias = kTransposed, cudnn_off = false;
  enum class Tuning { off, limited_workspace, fastest };
  std::optional<Tuning> cudnn_tune;
  std::optional<ImageLayout> layout;

  static void declare(Schema<Convolution>& op) {
    op.name(kTransposed ? "Deconvolution" : "Convolution").composite();
    op.doc(kTransposed ? "Transposed convolution in 1 to 3 dimensions: the gradient of "
                         "`Convolution` with respect to its input."
                       : "Convolution in 1 to 3 dimensions. It is a cross-correlation: the filters "
                         "are not flipped.");
    op.input("data", "The input images, of a float dtype, with axes as `layout` says.");
    op.input("weight", kTransposed
                           ? "The filters, as (channels, num_filter / num_group, *kernel)."
                           : "The filters, as (num_filter, channels / num_group, *kernel).");
    op.input("bias", "The bias of each output channel.").optional();
    declare_steps(declare_kernel(op).required());
    if (kTransposed) {
      op.param("adj", &Convolution::adj,
               "The output padding added at the end of each spatial axis; by default none.");
      op.param("target_shape", &Convolution::target_shape,
               "The output's spatial extents. If given, they determine `pad` and `adj`.");
    }
    op.param("num_filter", &Convolution::num_filter, "The number of output channels.").required();
    op.param("num_group", &Convolution::num_group,
             "The number of groups into which the input and output channels are split.");
    op.param("workspace", &Convolution::workspace,
             "Ignored; accepted for compatibility with MXNet.");
    op.param("no_bias", &Convolution::no_bias,
             "If true, the layer has no bias and `bias` must be left out.");
    op.param("cudnn_tune", &Convolution::cudnn_tune,
             "Ignored; accepted for compatibility with MXNet.",
             {"off", "limited_workspace", "fastest"});
    declare_layout(op.param("cudnn_off", &Convolution::cudnn_off,
                            "Ignored; accepted for compatibility with MXNet."));
  }

  // Windows with these positions, over the image that they need.
  Windows around(const Shape& positions) const {
    Windows windows = over(positions);
    const bool targets =
        std::ranges::any_of(target_shape, [](index_t extent) { return extent != 0; });
    for (index_t a = 0; a < windows.rank; ++a) {
      WindowAxis& axis = windows[a];
      axis.positions = positions[a];
      const index_t whole = checked_add(checked_mul(positions[a] - 1, axis.step), axis.span());
      axis.size = targets ? entry(target_shape, "target_shape", a, 1)
                          : checked_add(whole, 2 * axis.offset + entry(adj, "adj", a, 0));
      if (targets) axis.offset = -ceil_div(whole - axis.size, 2);
      if (axis.size < 1 || (targets && axis.size > whole)) {
        fail(ErrorKind::value, "the result would have extent ", axis.size, " along image axis ", a,
             ", where the windows cover ", whole);
      }
    }
    return windows;
  }
  // For images of `shape`, with their channels first.
  Convolve plan(const Shape& shape) const {
    return kTransposed
               ? Convolve{around(shape.slice(2)), num_group, shape[0], num_filter, shape[1],
                          Convolve::kImage}
               : Convolve{fitted(shape.slice(2)), num_group, shape[0], shape[1], num_filter};
  }
  bool takes(index_t) const { return !no_bias; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    require_at_least(1, num_group, "num_group");
    const bool last = has_channels_last(layout);
    const index_t channels = in[0].extent(last ? -1 : 1);
    const index_t first = kTransposed ? channels : num_filter;
    const index_t all = kTransposed ? num_filter : channels;
    const Shape second{all < 0 ? kUnknownExtent : all / num_group};
    in[1].fill_shape(Shape{first} + (last ? kernel + second : second + kernel));
    const index_t known = in[1].extent(kTransposed ? 0 : last ? -1 : 1);
    if (known >= 0)
      in[0].fill_extent(last ? -1 : 1, checked_mul(known, kTransposed ? 1 : num_group));
    if (!no_bias) in[2].fill_shape(Shape{num_filter});
  }
  Spec infer(Specs in) const {
    const Spec* bias = optional_input(in, 2, !no_bias, "bias", "no_bias=False");
    require_image_rank(in[0], layout);
    require_dtype(Types::floats, in[0].dtype, "data");
    require_same_dtype(in[0], "data", in[1], "weight");
    const bool last = has_channels_last(layout);
    const Shape shape = last ? with_axis_moved(in[0].shape, -1, 1) : in[0].shape;
    require_at_least(0, num_filter, "num_filter");
    require_at_least(1, num_group, "num_group");
    if (shape[1] % num_group != 0 || num_filter % num_group != 0) {
      fail(ErrorKind::value, "`num_group` is ", num_group, ", but must divide both the ", shape[1],
           " input channels and the ", num_filter, " filters");
    }
    const Convolve op = plan(shape);
    const Shape weights = op.shape_of(Convolve::kWeight);
    require_shape(in[1], "weight", last ? Shape{weights[0]} + kernel + Shape{weights[1]} : weights);
    if (bias) {
      require_same_dtype(in[0], "data", *bias, "bias");
      require_shape(*bias, "bias", {num_filter});
    }
    const Shape result = op.shape_of(op.result);
    return {last ? with_axis_moved(result, 1, -1) : result, in[0].dtype};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    if (!has_channels_last(layout)) return call(plan(in[0].shape()), in, out);
    ArrayList inputs(in.begin(), in.end());
    for (index_t i = 0; i < 2; ++i) inputs[i] = move_axis(in[i], -1, 1);
    return move_axis(call(plan(inputs[0].shape()), inputs), 1, -1);
  }
};

struct UpSampling {
  index_t scale = 1, num_filter = 0, workspace = 512;
  enum class Sampling { nearest, bilinear } sample_type = Sampling::nearest;
  enum class Joining { concat, sum } multi_input_mode = Joining::concat;
  std::optional<index_t> num_args;

  static void declare(Schema<UpSampling>& op) {
    op.name("UpSampling")
        .composite()
        .doc("Upsamples images of shape (batch, channels, height, width).");
    op.input("data",
             "For 'nearest', any number of images, which all get the first one's new extents. For "
             "'bilinear', the images and a weight of shape (channels, 1, k, k), with k = 2 * scale "
             "- scale % 2.")
        .variadic();
    op.param("scale", &UpSampling::scale, "The factor by which height and width grow.").required();
    op.param("num_filter", &UpSampling::num_filter, "For 'bilinear', the number of channels.");
    op.param("sample_type", &UpSampling::sample_type,
             "The interpolation: 'nearest' repeats each pixel, and 'bilinear' applies a "
             "`Deconvolution` to each channel.",
             {"nearest", "bilinear"})
        .required();
    op.param("multi_input_mode", &UpSampling::multi_input_mode,
             "How several upsampled inputs combine: concatenated along the channels, or summed.",
             {"concat", "sum"});
    op.param("workspace", &UpSampling::workspace,
             "Ignored; accepted for compatibility with MXNet.");
    op.param("num_args", &UpSampling::num_args, "Ignored; accepted for compatibility with MXNet.")
        .keyword_only();
  }
  Convolution<true> bilinear(const Shape& images) const {
    Convolution<true> op;
    op.kernel = Shape::filled(2, checked_mul(2, scale) - scale % 2);
    op.stride = {scale, scale};
    op.pad = {scale / 2, scale / 2};
    op.num_filter = op.num_group = num_filter ? num_filter : images[1];
    return op;
  }
  index_t factor_for(const Shape& image, index_t height) const {
    return image[2] ? height / image[2] : scale;
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    if (sample_type == Sampling::bilinear && in.size() == 2 && in[0].rank() == 4)
      bilinear(*in[0].shape).infer_inputs(in, out);
  }
  Spec infer(Specs in) const {
    require_at_least(1, scale, "scale");
    require_rank(in[0], "data", 4, 4);
    const Shape& first = in[0].shape;
    if (sample_type == Sampling::bilinear) {
      optional_input(in, 1, true, "weight", "sample_type='bilinear'");
      return bilinear(first).infer(in);
    }
    const Shape extents{checked_mul(first[2], scale), checked_mul(first[3], scale)};
    const bool sums = multi_input_mode == Joining::sum;
    index_t channels = 0;
    for (const Spec& image : in) {
      require_rank(image, "data", 4, 4);
      const Shape& shape = image.shape;
      const index_t factor = factor_for(shape, extents[0]);
      if (shape[2] * factor != extents[0] || checked_mul(shape[3], factor) != extents[1]) {
        fail(ErrorKind::value, "an input of shape ", shape, " cannot be upsampled to ", extents,
             " by an integer factor");
      }
      require_shape(image, "data", Shape{first[0], sums ? first[1] : shape[1]} + shape.slice(2));
      channels = sums ? shape[1] : checked_add(channels, shape[1]);
    }
    const DType dtype = result_dtype(Promotion::common, in);
    if (sums && in.size() > 1) require_dtype(Types::numbers, dtype, "data");
    return {Shape{first[0], channels} + extents, dtype};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    if (sample_type == Sampling::bilinear) return call(bilinear(in[0].shape()), in, out);
    const Shape extents{in[0].shape()[2] * scale, in[0].shape()[3] * scale};
    ArrayList enlarged;
    for (const Array& image : in) {
      const Shape& shape = image.shape();
      const index_t factor = factor_for(shape, extents[0]);
      const Array pixels = reshape(image, shape.slice(0, 3) + Shape{1, shape[3], 1});
      const Array blocks =
          factor == 1 || shape.size() == 0
              ? call("identity", {pixels})
              : broadcast_to(pixels, shape.slice(0, 3) + Shape{factor, shape[3], factor});
      enlarged.push_back(reshape(blocks, shape.slice(0, 2) + extents));
    }
    if (multi_input_mode == Joining::concat && in.size() > 1) return concat(enlarged, 1);
    Array sum = enlarged[0];
    for (const Array& image : Arrays(enlarged).subspan(1)) sum = call("elemwise_add", {sum, image});
    return sum;
  }
};

}  // namespace

WIDEND_REGISTER(Convolution<false>, Convolution<true>, UpSampling);

std::optional<ConvolutionWindows> convolution_windows(const Operation& operation,
                                                      const Shape& images) {
  const auto& op = parameters_of<Convolution<false>>(operation);
  if (has_channels_last(op.layout)) return std::nullopt;
  return ConvolutionWindows{op.fitted(images.slice(2)), op.num_group};
}

}  // namespace widend
