// Probability densities, computed in float64. They are 0 outside a distribution's support.
#include "ops/common/elementwise.h"
#include "ops/random/distributions.h"

namespace widend {
namespace {

using namespace distributions;
using math::digamma, math::log;

constexpr const char* kIsLogDoc = "Return the logarithm of the density.";
constexpr double kLogZero = -math::kInfinity;

// The formulas work on whole arrays: x is (sets, points) and the parameters are (sets, 1). What
// depends only on those is thus worked out once for each set.
template <class Function, class... Rest>
Array combined(const Function& function, const Array& first, const Rest&... rest) {
  Shape shape = first.shape();
  ((shape = broadcast_shapes(shape, rest.shape())), ...);
  const Array out = empty_like(first, shape);
  map_as<double>(function, out, first, rest...);
  return out;
}

// Only a parameter outside its domain, or a point outside the support, makes x negative.
struct LogGamma {
  static constexpr bool kHeavy = true;
  WIDEND_INLINE double operator()(double x) const {
    const double value = math::wide::log_gamma(std::fabs(x));
    return x < 0 ? __builtin_nan("") : ((x == 1) | (x == 2)) ? 0 : value;
  }
};
struct Times {
  WIDEND_INLINE double operator()(double factor, double x) const {
    return factor == 0 ? 0 : factor * x;
  }
};
struct Ratio {
  WIDEND_INLINE double operator()(double above, double below) const {
    return above == 0 ? 0 : above / below;
  }
};
struct Unless {
  double instead;
  WIDEND_INLINE double operator()(double value, double x, double least) const {
    return x < least ? instead : value;
  }
};
// A term of a gradient. Outside the support it is 0.
struct Weighted {
  bool is_log;
  WIDEND_INLINE double operator()(double derivative, double dy, double density) const {
    const double term = (is_log ? dy : dy * density) * derivative;
    return density == (is_log ? kLogZero : 0) ? 0 : term;
  }
};
struct NormalDerivative {
  index_t input;
  WIDEND_INLINE double operator()(double x, double mu, double sigma) const {
    const double z = (x - mu) / sigma;
    return (input == 0 ? -z : input == 1 ? z : z * z - 1) / sigma;
  }
};
struct WithSeries {
  static constexpr bool kHeavy = true;
  WIDEND_INLINE double operator()(double plain, double x, double mean) const {
    const double series = log_poisson_series(x, mean);
    return needs_series(x, mean) ? series : plain;
  }
};

Array log_gamma(const Array& x) { return combined(LogGamma(), x); }
Array times_log(const Array& factor, const Array& x) { return combined(Times(), factor, log(x)); }
Array ratio(const Array& above, const Array& below) { return combined(Ratio(), above, below); }
// A log density that is kLogZero where x is below `least`.
Array from(const Array& least, const Array& x, const Array& value) {
  return combined(Unless{kLogZero}, value, x, least);
}
Array from_zero(const Array& x, const Array& value) { return from(number_like(x, 0), x, value); }

// `derivative` is that of `log_density`, by input 0 (x), 1 (a) or 2 (b). No array stands for zero.
template <class Distribution>
struct Formulas;

template <>
struct Formulas<Uniform> {
  static Array log_density(const Array& x, const Array& low, const Array& high) {
    return from(low, x, from(x, high, x - x - log(high - low)));
  }
  static Array derivative(index_t input, const Array&, const Array& low, const Array& high) {
    return input == 0 ? Array() : (input == 1 ? 1 : -1) / (high - low);
  }
};

template <>
struct Formulas<Normal> {
  static Array log_density(const Array& x, const Array& mu, const Array& sigma) {
    const Array z = (x - mu) / sigma;
    return z * z * -0.5 - (log(sigma) + 0.9189385332046728);
  }
  static Array derivative(index_t input, const Array& x, const Array& mu, const Array& sigma) {
    return combined(NormalDerivative{input}, x, mu, sigma);
  }
};

template <>
struct Formulas<Exponential> {
  static Array log_density(const Array& x, const Array& rate, const Array&) {
    return from_zero(x, log(rate) - rate * x);
  }
  static Array derivative(index_t input, const Array& x, const Array& rate, const Array&) {
    return input == 0 ? -rate : 1 / rate - x;
  }
};

template <>
struct Formulas<Gamma> {
  static Array log_density(const Array& x, const Array& shape, const Array& rate) {
    return from_zero(x, shape * log(rate) - log_gamma(shape) + times_log(shape - 1, x) - rate * x);
  }
  static Array derivative(index_t input, const Array& x, const Array& shape, const Array& rate) {
    if (input == 0) return ratio(shape - 1, x) - rate;
    return input == 1 ? log(rate * x) - digamma(shape) : shape / rate - x;
  }
};

template <>
struct Formulas<Poisson> {
  static Array log_density(const Array& x, const Array& mean, const Array&) {
    const Array plain = times_log(x, mean) - mean - log_gamma(x + 1);
    const bool all_small = value_range(x).second.as<double>() < kSeriesFrom;
    return from_zero(x, all_small ? plain : combined(WithSeries(), plain, x, mean));
  }
  static Array derivative(index_t input, const Array& x, const Array& mean, const Array&) {
    return input == 0 ? Array() : ratio(x, mean) - 1;
  }
};

template <>
struct Formulas<NegativeBinomial> {
  static Array log_density(const Array& x, const Array& k, const Array& p) {
    const Array ways = log_gamma(x + k) - log_gamma(x + 1) - log_gamma(k);
    return from_zero(x, ways + k * log(p) + times_log(x, 1 - p));
  }
  static Array derivative(index_t input, const Array& x, const Array& k, const Array& p) {
    if (input == 0) return {};
    return input == 1 ? digamma(x + k) - (digamma(k) - log(p)) : k / p - ratio(x, 1 - p);
  }
};

template <>
struct Formulas<GeneralizedNegativeBinomial> {
  using Inner = Formulas<NegativeBinomial>;

  struct Choose {
    WIDEND_INLINE double operator()(double alpha, double usual, double limit) const {
      return alpha == 0 ? limit : usual;
    }
  };
  // Where alpha is 0, the distribution is Poisson's.
  static Array or_limit(const Array& alpha, const Array& usual, FunctionRef<Array()> limit) {
    if (value_range(alpha).first.as<double>() > 0) return usual;
    return combined(Choose(), alpha, usual, limit());
  }
  static Array log_density(const Array& x, const Array& mu, const Array& alpha) {
    return or_limit(alpha, Inner::log_density(x, 1 / alpha, 1 / (1 + mu * alpha)),
                    [&] { return Formulas<Poisson>::log_density(x, mu, mu); });
  }
  static Array derivative(index_t input, const Array& x, const Array& mu, const Array& alpha) {
    if (input == 0) return {};
    const Array k = 1 / alpha, p = 1 / (1 + mu * alpha), by_p = Inner::derivative(2, x, k, p);
    if (input == 1)
      return or_limit(alpha, by_p * -(alpha * p * p), [&] { return ratio(x, mu) - 1; });
    return or_limit(alpha, Inner::derivative(1, x, k, p) * -(k * k) - by_p * (mu * p * p),
                    [&] { return ((x - mu) * (x - mu) - x) / 2; });
  }
};

// A uniform density has one value for each set, wherever it is not `outside`.
template <class T>
struct Level {
  T* out;
  const T *x, *low, *high, *levels;
  index_t points;
  T outside;

  WIDEND_INLINE void operator()(index_t set, index_t point) const {
    const T own = x[set * points + point], inside = own - own + levels[set];
    out[set * points + point] = ((own < low[set]) | (high[set] < own)) ? outside : inside;
  }
};

// Some sets of an array of (sets, points), or some points of one set. It fits in the cache.
struct Part {
  index_t sets, first_set, last_set, first, last;

  Array of(const Array& points) const {
    return points.view(first_set * (points.size() / sets) + first,
                       {last_set - first_set, last - first});
  }
  Array of_sets(const Array& parameter) const {
    return parameter.view(first_set, {last_set - first_set, 1});
  }
};

// Gives `body` each part, with its samples and both parameters in float64.
void in_parts(Arrays in, FunctionRef<void(const Part&, Arrays)> body) {
  if (in[0].size() == 0) return;
  const index_t sets = in[1].size(), points = in[0].size() / sets;
  const index_t weight = cache_weight(device_of(in[0]));
  in_batches(sets, weight * points, [&](index_t first_set, index_t last_set) {
    in_batches(points, weight, [&](index_t first, index_t last) {
      const Part part{sets, first_set, last_set, first, last};
      body(part, ArrayList{astype(part.of(in[0]), DType::float64),
                           astype(part.of_sets(in[1]), DType::float64),
                           astype(part.of_sets(in.back()), DType::float64)});
    });
  });
}

template <class Distribution>
struct Density {
  bool is_log = false;

  static void declare(Schema<Density>& op) {
    op.name(cat("random_pdf_", Distribution::kName).c_str()).keeps_output_unless_half();
    op.doc(cat("The density of the ", Distribution::kTitle, " distribution.").c_str());
    op.input("sample",
             "The points at which to evaluate the density. Their shape begins with the parameters' "
             "shape.")
        .kept();
    for (const Parameter& p : Distribution::kParameters) op.input(p.name, p.doc).kept();
    op.param("is_log", &Density::is_log, kIsLogDoc);
  }
  Spec infer(Specs in) const {
    require_dtype(Types::floats, in[0].dtype, "sample");
    const Shape &shape = in[0].shape, &given = in[1].shape;
    for (std::size_t i = 1; i < in.size(); ++i) {
      const char* name = Distribution::kParameters[i - 1].name;
      require_same_dtype(in[0], "sample", in[i], name);
      if (in[i].shape != shape.slice(0, min(given.rank(), shape.rank()))) {
        fail(ErrorKind::value, "`", name, "` has shape ", in[i].shape,
             ", but the parameters must share the first axes of the samples' ", shape);
      }
    }
    return in[0];
  }
  Array density(Arrays own) const {
    const Array logs = Formulas<Distribution>::log_density(own[0], own[1], own[2]);
    return is_log ? logs : call("exp", {logs}, logs);
  }
  void forward(Device& device, const Array& out, Arrays in) const {
    out.writable();
    if constexpr (std::is_same_v<Distribution, Uniform>) {
      if (!is_half(out.dtype()) && out.size() > 64 * in[1].size()) {
        const Array span = astype(in[2], DType::float64) - astype(in[1], DType::float64);
        const Array levels = astype(is_log ? -log(span) : 1 / span, out.dtype());
        return with_real(out.dtype(), [&]<class T>() {
          for_each_in_rows(
              device, levels.size(), out.size() / levels.size(),
              Level<T>{out.writable<T>(), in[0].data<T>(), in[1].data<T>(), in[2].data<T>(),
                       levels.data<T>(), out.size() / levels.size(), is_log ? T(kLogZero) : 0});
        });
      }
    }
    in_parts(in, [&](const Part& part, Arrays own) { device.convert(part.of(out), density(own)); });
  }
  Gradients gradient(const Backward& b) const {
    const Array y = is_half(b.dy.dtype()) ? Array() : b.output();  // Those have too few bits.
    ArrayList in, totals;
    for (index_t i = 0; i < b.inputs(); ++i) {
      in.push_back(b.input(i));
      const DType dtype = i > 0 && in[i].size() < in[0].size() ? DType::float64 : b.dy.dtype();
      totals.push_back(b.wants(i) ? eager_zeros(in[i].shape(), dtype, b.dy.context()) : Array());
    }
    in_parts(in, [&](const Part& part, Arrays own) {
      const Array dy = astype(part.of(b.dy), DType::float64);
      const Array densities = y ? astype(part.of(y), DType::float64) : density(own);
      for (index_t i = 0; i < b.inputs(); ++i) {
        const Array derivative =
            totals[i] ? Formulas<Distribution>::derivative(i, own[0], own[1], own[2]) : Array();
        if (!derivative) continue;
        const Array terms = combined(Weighted{is_log}, derivative, dy, densities);
        const Array total = i == 0 ? part.of(totals[i]) : part.of_sets(totals[i]);
        const Array sums = sum_to(terms, total.shape());
        device_of(total).convert(total, i > 0 && part.first > 0 ? total + sums : sums);
      }
    });
    Gradients gradients;
    for (const Array& total : totals)
      gradients.push_back(total ? astype(total, b.dy.dtype()) : total);
    return gradients;
  }
};

struct Dirichlet {
  bool is_log = false;

  static void declare(Schema<Dirichlet>& op) {
    op.name("random_pdf_dirichlet")
        .keeps_output()
        .doc("The density of the Dirichlet distribution.");
    op.input("sample",
             "The points at which to evaluate the density, along the last axis. The first axes are "
             "those of `alpha`.")
        .kept();
    op.input("alpha", "The concentrations, on the last axis.").kept();
    op.param("is_log", &Dirichlet::is_log, kIsLogDoc);
  }
  Spec infer(const Spec& sample, const Spec& alpha) const {
    require_dtype(Types::floats, sample.dtype, "sample");
    require_same_dtype(sample, "sample", alpha, "alpha");
    const Shape& shape = sample.shape;
    const index_t last = shape.normalize_axis(-1), batch = alpha.shape.normalize_axis(-1);
    if (shape[last] == 0 || alpha.shape != shape.slice(0, min(batch, last)) + shape.slice(last)) {
      fail(ErrorKind::value, "`alpha` has shape ", alpha.shape,
           ", but must share the first axes and the last of the samples' ", shape);
    }
    return {at_least_one_axis(shape.slice(0, last)), sample.dtype};
  }
  void forward(Device& device, const Array& out, const Array& sample, const Array& alpha) const {
    if (out.size() == 0) return;
    const index_t length = sample.size() / out.size(), each = sample.size() / alpha.size();
    const Array points = sample.reshaped({alpha.size() / length, each, length});
    out.writable();
    in_batches(points.shape()[0], 32 * each * length, [&](index_t first, index_t last) {
      const Shape shape{last - first, 1, length}, one{last - first, 1, 1};
      const Array own = astype(alpha.view(first * length, shape), DType::float64);
      const Array scale = log_gamma(sum_to(own, one)) - sum_to(log_gamma(own), one);
      in_batches(each, 32 * length, [&](index_t from, index_t to) {
        const Shape results{last - first, to - from, 1};
        const index_t start = first * each + from;
        const Array x = astype(points.view(start * length, results.slice(0, 2) + Shape{length}),
                               DType::float64);
        const Array logs = sum_to(from_zero(x, times_log(own - 1, x)), results) + scale;
        device.convert(out.view(start, results), is_log ? logs : math::exp(logs));
      });
    });
  }
  Gradients gradient(const Backward& b) const {
    if (b.dy.size() == 0) return {};
    const index_t length = b.spec(0).shape.size() / b.dy.size();
    const index_t batch = b.spec(1).shape.size() / length, each = b.dy.size() / batch;
    const Array x = b.input(0).reshaped({batch, each, length});
    const Array alpha = b.input(1).reshaped({batch, 1, length});
    const Array dy = (is_log ? b.dy : b.dy * b.output()).reshaped({batch, each, 1});
    const Array shift =
        call("_digamma", {sum_to(alpha, {batch, 1, 1})}) - call("_digamma", {alpha});
    return {(dy * (alpha - 1) / x).reshaped(b.spec(0).shape),
            sum_to(dy * (call("log", {x}) + shift), alpha.shape()).reshaped(b.spec(1).shape)};
  }
};

}  // namespace

WIDEND_REGISTER(Density<Uniform>, Density<Normal>, Density<Exponential>, Density<Gamma>,
                Density<Poisson>, Density<NegativeBinomial>, Density<GeneralizedNegativeBinomial>,
                Dirichlet);

}  // namespace widend
