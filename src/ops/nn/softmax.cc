// Softmax and its relatives.
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/ops.h"
#include "ops/math/real_math.h"
#include "ops/nn/lines.h"

namespace widend {
namespace {

// The scores are sign * x / temperature. Their largest is taken off before they are scaled.
template <bool kLog>
struct SoftmaxLine {
  double sign, sharpness;
  Reader lengths;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t number) const {
    if (lengths) line.shorten(lengths.id(number));
    plain(line);
  }
  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void plain(Line& line) const {
    using T = typename Line::Real;
    constexpr double kLargest = std::numeric_limits<T>::max();
    const T turn = static_cast<T>(sign),
            scale = static_cast<T>(sharpness < kLargest ? sharpness : kLargest);
    const T top = line.max([=](T x) { return turn * x; });
    const auto weight = [=](T x) { return math::exp((turn * x - top) * scale); };
    if constexpr (kLog) {
      const T log_sum = static_cast<T>(math::log(line.sum(weight)));
      line.write([=](T x) { return (turn * x - top) * scale - log_sum; });
    } else {
      line.write_shares(weight);
    }
  }
};

// A share of 0, as beyond a line's length, passes nothing back, not even from an infinite dy.
template <bool kLog>
struct SoftmaxBackward {
  double factor;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t) const {
    plain(line);
  }
  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void plain(Line& line) const {
    using T = typename Line::Real;
    const T scale = static_cast<T>(factor);
    const T sum = static_cast<T>(line.sum([](T dy, T y) {
      return kLog ? dy : y == 0 ? 0 : dy * y;
    }));
    line.write([=](T dy, T y) {
      return scale * (kLog ? dy - math::exp(y) * sum : y == 0 ? 0 : y * (dy - sum));
    });
  }
};

enum Kind { kSoftmax, kSoftmin, kLogSoftmax };

template <Kind kKind>
struct Softmax {
  static constexpr bool kLog = kKind == kLogSoftmax;

  index_t axis = -1;
  std::optional<double> temperature = {};
  std::optional<DType> dtype = {};
  bool use_length = false;

  static void declare(Schema<Softmax>& op) {
    constexpr const char* kNames[] = {"softmax", "softmin", "log_softmax"};
    constexpr const char* kDocs[] = {"The softmax: exp(x), divided by its sum along an axis.",
                                     "The softmax of -x.",
                                     "The logarithm of softmax, precise where that is tiny."};
    op.name(kNames[kKind]).doc(kDocs[kKind]).method().keeps_output().composed_gradient();
    op.input("data", "The logits, of a float dtype.");
    if (kKind == kSoftmax) {
      op.input("length",
               "The number of valid elements along `axis`, in the shape of `data` without that "
               "axis. The rest give 0.")
          .own_dtype()
          .optional();
    }
    op.param("axis", &Softmax::axis, "The axis along which the probabilities sum to 1.");
    op.param("temperature", &Softmax::temperature,
             "The temperature, by which the logits are divided first.");
    op.param("dtype", &Softmax::dtype, "The result's dtype; by default the input's.");
    op.param("use_length", &Softmax::use_length,
             "Whether `length` is given. Only `softmax` takes it.");
  }
  double factor() const { return (kKind == kSoftmin ? -1 : 1) / temperature.value_or(1); }

  bool takes(index_t) const { return use_length; }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    if (in.size() < 2 || !in[0].shape) return;
    const Shape& shape = *in[0].shape;
    const index_t along = shape.normalize_axis(axis);
    in[1].fill_shape(at_least_one_axis(shape.slice(0, along) + shape.slice(along + 1)));
  }
  Spec infer(Specs in) const {
    const Shape& shape = in[0].shape;
    const index_t along = shape.normalize_axis(axis);
    const Spec spec{shape, dtype.value_or(in[0].dtype)};
    require_dtype(Types::floats, in[0].dtype, "data");
    require_dtype(Types::floats, spec.dtype, "dtype");
    if (!std::isfinite(factor()))
      fail(ErrorKind::value, "`temperature` must not be ", *temperature);
    if (const Spec* length =
            optional_input(in, 1, use_length, "length", "softmax's use_length=True")) {
      const Shape others = shape.slice(0, along) + shape.slice(along + 1);
      if (length->shape != others) require_shape(*length, "length", at_least_one_axis(others));
    }
    return spec;
  }
  void check_values(Arrays in) const {
    const Shape& shape = in[0].shape();
    if (use_length) check_range(in[1], 0, shape[shape.normalize_axis(axis)], "length");
  }
  void forward(Device&, const Array& out, Arrays in) const {
    if (out.size() == 0) return;
    const SoftmaxLine<kLog> function{std::copysign(1.0, factor()), std::fabs(factor()),
                                     use_length ? Reader(in[1]) : Reader()};
    const Lines lines = Lines::along(out.shape(), axis);
    use_length ? map_lines(function, lines, out, {in[0]})
               : map_plain_lines(function, lines, out, {in[0]});
  }
  Gradients gradient(const Backward& b) const {
    const Array y = b.output();
    if (y.size() == 0) return {};
    if (!is_recording()) {
      const Array dx = Array::uninitialized(y.shape(), b.spec(0).dtype, y.context());
      map_plain_lines(SoftmaxBackward<kLog>{factor()}, Lines::along(y.shape(), axis), dx,
                      {b.dy, y});
      return {dx};
    }
    Shape sums = y.shape();
    sums[sums.normalize_axis(axis)] = 1;
    const Array dy = kLog ? b.dy : call("where", {y.detached(), b.dy, zeros_like(y, y.shape())});
    const Array dx =
        kLog ? dy - call("exp", {y}) * sum_to(dy, sums) : y * (dy - sum_to(dy * y, sums));
    return {astype(dx * factor(), b.spec(0).dtype)};
  }
};

struct SoftmaxActivation {
  enum class Mode { instance, channel } mode = Mode::instance;

  static void declare(Schema<SoftmaxActivation>& op) {
    op.name("SoftmaxActivation").composite().doc("An older form of `softmax`.");
    op.input("data", "The class scores (logits), with the batch along the first axis.");
    op.param("mode", &SoftmaxActivation::mode,
             "Normalise along the last axis ('instance'), or along axis 1 ('channel').",
             {"instance", "channel"});
  }
  Spec infer(const Spec& data) const {
    require_rank(data, "data", mode == Mode::channel ? 2 : 1);
    require_dtype(Types::floats, data.dtype, "data");
    return data;
  }
  Array compute(Device&, const Array& data) const {
    return call(Softmax<kSoftmax>{mode == Mode::channel ? 1 : -1}, {data});
  }
};

struct LogSumExpLine {
  double* results;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t number) const {
    using T = typename Line::Real;
    const T top = line.max([](T x) { return x; });
    const double sum = line.sum([=](T x) { return math::exp(x - top); });
    if (!line.leads()) return;
    results[2 * number] = top;
    results[2 * number + 1] = std::log(sum);
  }
};

}  // namespace

WIDEND_REGISTER(Softmax<kSoftmax>, Softmax<kSoftmin>, Softmax<kLogSoftmax>, SoftmaxActivation);

void softmax_into(const Array& out, const Array& data, const Lines& lines) {
  if (out.size() > 0) map_plain_lines(SoftmaxLine<false>{1, 1}, lines, out, {data});
}

Array log_sum_exp(const Array& data, const Lines& lines) {
  const Array results = Array::uninitialized({lines.count(), 2}, DType::float64, data.context());
  map_lines(LogSumExpLine{results.writable<double>()}, lines, {}, {data});
  return results;
}

}  // namespace widend
