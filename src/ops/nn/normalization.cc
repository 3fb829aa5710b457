// Layers that scale groups of elements to unit variance.
#include <cmath>

#include "device/transfer.h"
#include "ops/common/reduction.h"
#include "ops/nn/layers.h"
#include "ops/nn/lines.h"

namespace widend {
namespace {

// x -> (x - mean) * scale. The mean is in two parts, so that a large one costs no precision.
template <class T>
struct Standard {
  T high, low, scale;

  WIDEND_INLINE T centered(T x) const { return x - high - low; }
  WIDEND_INLINE T operator()(T x) const { return centered(x) * scale; }
};

struct Statistics {
  double eps;
  index_t channels;     // Line number n is of channel n % channels.
  const double* given;  // If not null, each channel's mean and variance.
  double* found;        // If not null, it gets each line's.

  // Of the line's first input.
  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE auto of(Line& line, index_t number) const {
    using T = typename Line::Real;
    const auto count = static_cast<double>(line.length());
    const double mean =
        given ? given[number % channels * 2] : line.sum([](T x, auto...) { return x; }) / count;
    Standard<T> standard{static_cast<T>(mean), static_cast<T>(mean - static_cast<T>(mean)), 1};
    const auto square = [=](T x, auto...) {
      const double deviation = standard.centered(x);
      return deviation * deviation;
    };
    const double variance = given ? given[number % channels * 2 + 1] : line.sum(square) / count;
    if (found && line.leads()) {
      found[2 * number] = mean;
      found[2 * number + 1] = variance;
    }
    standard.scale = static_cast<T>(1 / std::sqrt(variance + eps));
    return standard;
  }
};

// With `kAlong`, gamma and beta are inputs that run along the line; else a channel has one of each.
template <bool kAlong>
struct StandardizeLine {
  Statistics statistics;
  Reader gamma, beta;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t number) const {
    using T = typename Line::Real;
    const Standard<T> standard = statistics.of(line, number);
    if constexpr (kAlong) {
      line.write([=](T x, T scale, T shift) { return standard(x) * scale + shift; });
    } else {
      const index_t channel = number % statistics.channels;
      const auto scale = static_cast<T>(gamma.get(channel)),
                 shift = static_cast<T>(beta.get(channel));
      line.write([=](T x) { return standard(x) * scale + shift; });
    }
  }
};

// The inputs are x and dy, and then gamma if it runs along the line.
struct StandardizeBackward {
  Statistics statistics;
  Reader gamma;
  double* sums;  // With `gamma`, each line's gradients for it and for beta.
  bool fixed;    // Whether the statistics do not depend on x.

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t number) const {
    using T = typename Line::Real;
    const Standard<T> standard = statistics.of(line, number);
    const double plain = line.sum([](T, auto... g) { return (g * ...); });
    const double weighted = line.sum([=](T x, auto... g) { return standard(x) * (g * ...); });
    if (gamma && line.leads()) {
      sums[2 * number] = weighted;
      sums[2 * number + 1] = plain;
    }
    const auto count = static_cast<double>(line.length());
    const auto shift = static_cast<T>(plain / count), tilt = static_cast<T>(weighted / count);
    const T scale =
        standard.scale * static_cast<T>(gamma ? gamma.get(number % statistics.channels) : 1);
    const bool is_fixed = fixed;
    line.write([=](T x, auto... g) {
      return scale * ((g * ...) - (is_fixed ? 0 : shift + standard(x) * tilt));
    });
  }
};

// The terms of the gradient for a gamma that runs along the line.
struct GammaTerms {
  Statistics statistics;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t number) const {
    using T = typename Line::Real;
    const Standard<T> standard = statistics.of(line, number);
    line.write([=](T x, T dy) { return standard(x) * dy; });
  }
};

struct Standardize {
  Lines lines{};
  double eps = 0;
  bool along = false;
  Array given = {}, found = {};  // As in Statistics, with two columns.

  static void declare(Schema<Standardize>& op) {
    op.name("_normalization").input("data", "").kept().input("gamma", "").kept().input("beta", "");
  }
  Statistics statistics(const Array& gamma, bool finds = false) const {
    return {eps, gamma.size(), given ? given.data<double>() : nullptr,
            finds && found ? found.writable<double>() : nullptr};
  }
  Spec infer(const Spec& data, const Spec&, const Spec&) const { return data; }
  void forward(Device&, const Array& out, const Array& data, const Array& gamma,
               const Array& beta) const {
    if (out.size() == 0 && !found) return;
    const Statistics own = statistics(gamma, true);
    if (along) return map_lines(StandardizeLine<true>{own}, lines, out, {data, gamma, beta}, 1);
    map_lines(StandardizeLine<false>{own, Reader(gamma), Reader(beta)}, lines, out, {data});
  }

  Gradients gradient(const Backward& b) const {
    if (b.dy.size() == 0) return {};
    const Array x = b.input(0), gamma = b.input(1), dx = empty_like(x, x.shape());
    const Array dgamma = empty_like(gamma, gamma.shape());
    const Array dbeta = Array::uninitialized(gamma.shape(), b.spec(2).dtype, x.context());
    if (along) {
      map_lines(StandardizeBackward{statistics(gamma)}, lines, dx, {x, b.dy, gamma}, 2);
      if (b.wants(1)) sum_gamma_terms(dgamma, x, b.dy);
      if (b.wants(2)) sum_into(dbeta, in_three(b.dy), {1, lines.steps, 1});
      return {dx, dgamma, dbeta};
    }
    const index_t channels = gamma.size();
    const Array sums = Array::uninitialized({lines.count() / max(channels, 1), channels, 2},
                                            DType::float64, x.context());
    StandardizeBackward backward{statistics(gamma), Reader(gamma), sums.writable<double>(),
                                 static_cast<bool>(given)};
    if (found && lines.count() == channels) backward.statistics.given = found.data<double>();
    map_lines(backward, lines, dx, {x, b.dy});
    const Array both = move_axis(sum_to(sums, {1, channels, 2}), 2, 0);
    device_of(x).convert(dgamma, both.rows(0, 1));
    device_of(x).convert(dbeta, both.rows(1, 2));
    return {dx, dgamma, dbeta};
  }
  Array in_three(const Array& array) const {
    return array.reshaped({lines.outer, lines.steps, lines.inner});
  }
  void sum_gamma_terms(const Array& dgamma, const Array& x, const Array& dy) const {
    const Shape kept{1, lines.steps, 1};
    Array total = Array::zeros({kept, DType::float64}, x.context());
    in_batches(lines.outer, lines.steps * lines.inner, [&](index_t first, index_t last) {
      const Array rows = in_three(x).rows(first, last), sums = empty_like(total, kept);
      const Array terms = Array::uninitialized(rows.shape(), working_dtype(x.dtype()), x.context());
      map_lines(GammaTerms{statistics(dgamma)}, {last - first, lines.steps, lines.inner}, terms,
                {rows, in_three(dy).rows(first, last)});
      sum_into(sums, terms, kept);
      total = total + sums;
    });
    device_of(x).convert(dgamma, total);
  }
};

Array column(const Array& statistics, index_t which) {
  return take(statistics, full({}, which, DType::int64, statistics.context()), 1);
}

// The statistics that a call found along the axes where `kept` is 1. If autograd tracks the data,
// they are worked out again by operators, so that a loss can use them.
Array differentiable(const Array& found, const Array& data, const Shape& shape, const Shape& kept) {
  if (!is_recording() || !is_tracked(data) || data.size() == 0) return found;
  const Array x = reshape(astype(data, DType::float64), shape);
  const index_t terms = shape.size() / kept.size();
  const Array mean = sum_to(x, kept) / terms;
  const Array variance = sum_to(call("square", {x - mean}), kept) / terms;
  return concat(ArrayList{reshape(mean, {kept.size(), 1}), reshape(variance, {kept.size(), 1})}, 1);
}

struct Normalization {
  double eps = 1e-5;
  bool output_mean_var = false;

  template <class Op>
  static void declare_inputs(Schema<Op>& op, const char* each) {
    op.composite().input("data", "The input array, of a float dtype.");
    op.input("gamma", cat("The scale of each ", each, ", of any float dtype.").c_str());
    op.input("beta", cat("The shift of each ", each, ".").c_str());
  }
  template <class Op>
  static void declare_eps(Schema<Op>& op) {
    op.param("eps", &Normalization::eps,
             "A small constant added to the variance, for numerical stability.");
  }
  template <class Op>
  static void declare_statistics(Schema<Op>& op) {
    op.param("output_mean_var", &Normalization::output_mean_var,
             "Also return the mean and the standard deviation, sqrt(variance + eps).");
  }

  index_t output_count() const { return output_mean_var ? 3 : 1; }
  static void fill_channels(PartialSpecs in, index_t channels) {
    for (PartialSpec& input : in.subspan(1)) input.fill_shape(Shape{channels});
  }
  static void check(Specs in, index_t channels) {
    constexpr const char* kNames[] = {"data", "gamma", "beta", "moving_mean", "moving_var"};
    for (index_t i = 0; i < std::ssize(in); ++i) {
      require_dtype(Types::floats, in[i].dtype, kNames[i]);
      if (i > 0) require_shape(in[i], kNames[i], {channels});
    }
  }
  static Array room_for(const Lines& lines, Context context) {
    return Array::uninitialized({lines.count(), 2}, DType::float64, context);
  }
  Array deviations(const Array& statistics) const {
    return call("sqrt", {column(statistics, 1) + eps});
  }

  // The normalised data, and the two statistics if they are asked for.
  SpecList specs(const Spec& data, const Spec& statistic) const {
    return output_mean_var ? SpecList{data, statistic, statistic} : SpecList{data};
  }

  // The statistics get `shape`.
  ArrayList results(Arrays in, Arrays outs, const Lines& lines, bool along,
                    const Shape& shape) const {
    if (!output_mean_var)
      return {call(Standardize{lines, eps, along}, in, outs.size() == 1 ? outs[0] : Array())};
    Array found = room_for(lines, in[0].context());
    const Array y = call(Standardize{lines, eps, along, {}, found}, in);
    found = differentiable(found, in[0], {lines.outer, lines.steps, lines.inner},
                           {lines.outer, 1, lines.inner});
    return {y, reshape(astype(column(found, 0), y.dtype()), shape),
            reshape(astype(deviations(found), y.dtype()), shape)};
  }
};

struct LayerNorm : Normalization {
  index_t axis = -1;

  static void declare(Schema<LayerNorm>& op) {
    op.name("LayerNorm")
        .doc(
            "Layer normalisation: standardises to mean 0 and variance 1 along an axis, then scales "
            "and shifts.");
    declare_inputs(op, "position along `axis`");
    declare_eps(op.param("axis", &LayerNorm::axis, "The axis to normalise."));
    declare_statistics(op);
  }
  Shape statistics_shape(Shape shape) const {
    shape[shape.normalize_axis(axis)] = 1;
    return shape;
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    fill_channels(in, in[0].extent(axis));
  }
  SpecList infer(Specs in) const {
    const Shape& shape = in[0].shape;
    check(in, shape[shape.normalize_axis(axis)]);
    return specs(in[0], {statistics_shape(shape), in[0].dtype});
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    const Shape& shape = in[0].shape();
    return results(in, outs, Lines::along(shape, axis), true, statistics_shape(shape));
  }
};

struct GroupNorm : Normalization {
  index_t num_groups = 1;

  static void declare(Schema<GroupNorm>& op) {
    op.name("GroupNorm")
        .doc(
            "Group normalisation: standardises each group of channels (axis 1) in each sample, "
            "then scales and shifts.");
    declare_inputs(op, "group");
    declare_eps(op.param("num_groups", &GroupNorm::num_groups,
                         "The number of equal groups into which the channels are split."));
    declare_statistics(op);
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    fill_channels(in, num_groups);
  }
  SpecList infer(Specs in) const {
    const Shape& shape = in[0].shape;
    require_rank(in[0], "data", 2);
    require_at_least(1, num_groups, "num_groups");
    if (shape[1] % num_groups != 0)
      fail(ErrorKind::value, "`num_groups` is ", num_groups, ", but must divide the ", shape[1],
           " channels");
    check(in, num_groups);
    return specs(in[0], {{shape[0], num_groups}, in[0].dtype});
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    const Shape& shape = in[0].shape();
    const Lines lines{checked_mul(shape[0], num_groups), shape.slice(1).size() / num_groups, 1};
    return results(in, outs, lines, false, {shape[0], num_groups});
  }
};

struct InstanceNorm : Normalization {
  InstanceNorm() { eps = 1e-3; }

  static void declare(Schema<InstanceNorm>& op) {
    op.name("InstanceNorm")
        .doc(
            "Instance normalisation: standardises each channel (axis 1) of each sample, then "
            "scales and shifts.");
    declare_inputs(op, "channel");
    declare_eps(op);
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    fill_channels(in, in[0].extent(1));
  }
  Spec infer(Specs in) const {
    require_rank(in[0], "data", 3);
    check(in, in[0].shape[1]);
    return in[0];
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    return call(Standardize{Lines::from(in[0].shape(), 2), eps}, in, out);
  }
};

struct BatchNorm : Normalization {
  double momentum = 0.9;
  bool fix_gamma = true, use_global_stats = false, cudnn_off = false;
  index_t axis = 1;
  std::optional<double> min_calib_range, max_calib_range;

  BatchNorm() { eps = 1e-3; }

  static void declare(Schema<BatchNorm>& op) {
    op.name("BatchNorm")
        .doc(
            "Normalises each channel over the whole batch.\n\nIn training mode it uses the batch's "
            "mean and variance, and moves `moving_mean` and `moving_var` towards them, in place. "
            "Otherwise it uses those two.");
    declare_inputs(op, "channel");
    op.input("moving_mean", "The running mean of each channel.")
        .auxiliary()
        .input("moving_var", "The running variance of each channel.")
        .auxiliary();
    declare_eps(op);
    op.param("momentum", &BatchNorm::momentum,
             "The decay of the running statistics: new = momentum * old + (1 - momentum) * batch.");
    op.param("fix_gamma", &BatchNorm::fix_gamma, "Use 1 in place of `gamma`.");
    op.param("use_global_stats", &BatchNorm::use_global_stats,
             "Normalise with `moving_mean` and `moving_var` in training mode too.");
    op.param("output_mean_var", &BatchNorm::output_mean_var,
             "Also return the mean and the inverse standard deviation, 1 / sqrt(variance + eps).");
    op.param("axis", &BatchNorm::axis, "The axis of the channels.");
    op.param("cudnn_off", &BatchNorm::cudnn_off, "Ignored; accepted for compatibility with MXNet.");
    op.param("min_calib_range", &BatchNorm::min_calib_range,
             "Ignored; accepted for compatibility with MXNet.");
    op.param("max_calib_range", &BatchNorm::max_calib_range,
             "Ignored; accepted for compatibility with MXNet.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    fill_channels(in, in[0].extent(axis));
  }
  void infer_input_dtypes(PartialSpecs in) const {
    if (!in[0].dtype) return;
    for (PartialSpec& input : in.subspan(1)) input.fill_dtype(working_dtype(*in[0].dtype));
  }
  SpecList infer(Specs in) const {
    check(in, in[0].shape[in[0].shape.normalize_axis(axis)]);
    return specs(in[0], in[3]);
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    const Shape three = in[0].shape().around(in[0].shape().normalize_axis(axis));

    const Array moving[] = {in[3].detached(), in[4].detached()};
    const bool trains = is_training() && !use_global_stats;
    // Nothing may be refused once the running values have moved.
    for (const Array& out : outs) {
      if (out.is_dense()) out.writable();
    }
    for (const Array& array : moving) {
      if (trains && array.is_dense()) array.writable();
    }

    Standardize standardize{{1, three[0], three[1], three[2]}, eps};
    Array statistics;
    if (trains) {
      statistics = standardize.found = room_for(standardize.lines, in[0].context());
    } else {
      const auto wide = [&](index_t i) {
        return astype(densified(moving[i], "moving_mean"), DType::float64).reshaped({three[1], 1});
      };
      statistics = standardize.given = concat(ArrayList{wide(0), wide(1)}, 1);
      // With nothing to measure, any run of a channel can be a line.
      if (three[2] >= 32) standardize.lines = {three[0] * three[1], three[2], 1};
    }
    const Array gamma = fix_gamma ? call("ones_like", {in[1]}) : in[1];
    const Array y = call(standardize, {in[0], gamma, in[2]});
    for (index_t i = 0; trains && y.size() > 0 && i < 2; ++i) {
      const Array moved =
          astype(moving[i], DType::float64) * momentum + column(statistics, i) * (1 - momentum);
      assign(moving[i], astype(moved, moving[i].dtype()));
    }
    if (!output_mean_var) return {y};
    if (trains) statistics = differentiable(statistics, in[0], three, {1, three[1], 1});
    return {y, astype(column(statistics, 0), in[3].dtype()),
            astype(1 / deviations(statistics), in[3].dtype())};
  }
};

}  // namespace

WIDEND_REGISTER(LayerNorm, GroupNorm, InstanceNorm, BatchNorm);

BatchNormSettings batch_norm_settings(const Operation& operation) {
  const auto& op = parameters_of<BatchNorm>(operation);
  return {op.axis, op.eps, op.fix_gamma};
}

}  // namespace widend
