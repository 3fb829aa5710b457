// The distributions with one or two parameters: their names, and how to draw from each.
#pragma once

#include <array>

#include "ops/math/special_math.h"
#include "ops/random/box_muller.h"
#include "ops/random/first_draws.h"

namespace widend::distributions {

// The logarithm of Poisson's density. For large counts, Stirling's series lets the large terms
// cancel before they are rounded.
inline constexpr double kSeriesFrom = 100;
WIDEND_INLINE bool needs_series(double count, double mean) {
  return (count >= kSeriesFrom) & (mean != 0);
}
WIDEND_INLINE double log_poisson_series(double count, double mean) {
  const double excess = count - mean, z = 1 / (count * count);
  return excess - count * math::log1p(excess / mean) - math::log(2 * math::kPi * count) / 2 -
         math::polynomial(z, 1. / 12, -1. / 360, 1. / 1260) / count;
}

// Poisson's distribution by inversion, which passes the mass of each count in turn.
struct Inversion {
  static constexpr double kLargestMean = 10;

  double mean, mass, rest, count = 0;

  // They are all taken, since a branch could not be predicted.
  template <int kSteps>
  WIDEND_INLINE void take_first_steps() {
    WIDEND_UNROLL
    for (int step = 1; step <= kSteps; ++step) {
      count += rest > mass ? 1 : 0;
      rest -= mass;
      mass *= mean * (1.0 / step);
    }
  }
};

// One try of Hoermann's transformed rejection (1993), for Poisson's distribution with a larger
// mean.
struct PoissonTry {
  double b, a, margin, count;
  bool surely_accepted;

  WIDEND_INLINE PoissonTry(double mean, double u, double v)
      : b(0.931 + 2.53 * std::sqrt(mean)),
        a(-0.059 + 0.02483 * b),
        margin(0.5 - std::fabs(u - 0.5)),
        count(std::floor((2 * a / margin + b) * (u - 0.5) + mean + 0.43)),
        surely_accepted((margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))) {}
};

// One try of Marsaglia and Tsang's method (2000), for a gamma distribution's shape of 1 or more.
struct GammaTry {
  double d, step, root, v, square;

  WIDEND_INLINE GammaTry(double shape, double normal)
      : d(shape - 1.0 / 3),
        step(1 / (3 * std::sqrt(d)) * normal),
        root(1 + step),
        v(root * root * root),
        square(normal * normal) {}

  WIDEND_INLINE bool surely_accepts(double u) const { return u < 1 - 0.0331 * square * square; }
};

// Most draws are settled by an element's first numbers and a quick test. This makes those without
// branches, so in vectors, and gives NaN for the others. `Draws` then starts those again. Both must
// use the numbers in the same order, or the distribution would be skewed.
class QuickDraws {
 public:
  WIDEND_INLINE QuickDraws(double first, double second, double normal)
      : first_(first), second_(second), normal_(normal) {}

  WIDEND_INLINE double uniform() {
    const double own = first_;
    first_ = second_;
    second_ = kUnsettled;
    return own;
  }
  WIDEND_INLINE double normal() const { return normal_; }
  WIDEND_INLINE double gamma(double shape) {
    const GammaTry once(shape, normal_);
    const bool settled = (shape >= 1) & (once.root > 0) & once.surely_accepts(uniform());
    return settled ? once.d * once.v : kUnsettled;
  }
  WIDEND_INLINE double poisson(double mean) {
    const double u = uniform();
    Inversion walk{mean, math::exp(-mean), u};
    walk.take_first_steps<12>();
    const PoissonTry once(mean, u, uniform());
    const double small = walk.rest > walk.mass ? kUnsettled : walk.count;
    const double large = (once.surely_accepted & (mean < 0x1p200)) ? once.count : kUnsettled;
    return mean < Inversion::kLargestMean ? small : large;
  }

  static constexpr double kUnsettled = __builtin_nan("");

 private:
  double first_, second_, normal_;
};

// As many numbers as one element's draw needs. No other element gets any of them.
class Draws {
 public:
  WIDEND_INLINE Draws(const FirstDraws& batch, index_t i)
      : stream_(batch.stream),
        element_(i),
        normals_(batch.normals),
        ready_(batch.uniforms ? 2 : 0) {
    if (batch.uniforms) uniforms_ = {batch.uniforms[2 * i], batch.uniforms[2 * i + 1]};
  }

  WIDEND_INLINE double uniform() {
    if (ready_ == 0) {
      const RandomBlock block = next();
      uniforms_ = {open_unit(block.pair(0)), open_unit(block.pair(1))};
      ready_ = 2;
    }
    return --ready_ ? uniforms_.first : uniforms_.second;
  }
  WIDEND_INLINE double normal() {
    if (const double* first = normals_) {
      normals_ = nullptr;
      return first[element_];
    }
    const RandomBlock block = next();
    return box_muller(block.pair(0), block.pair(1)).first;
  }

  // With scale 1.
  WIDEND_INLINE double gamma(double shape) {
    if (!(shape < math::kInfinity)) return shape;
    const double boost = shape < 1 ? std::pow(uniform(), 1 / shape) : 1;
    while (true) {
      const GammaTry once(shape < 1 ? shape + 1 : shape, normal());
      if (once.root <= 0) continue;
      const double u = uniform(), d = once.d, step = once.step;
      // d * (1 - v + log(v)), in a form that keeps its precision when d is large.
      if (once.surely_accepts(u) ||
          std::log(u) <
              once.square / 2 + d * (3 * (std::log1p(step) - step) - step * step * (3 + step))) {
        return boost * d * once.v;
      }
    }
  }

  WIDEND_INLINE double poisson(double mean) {
    if (!(mean < 0x1p200)) return mean;
    if (mean < Inversion::kLargestMean) {
      Inversion walk{mean, std::exp(-mean), uniform()};
      walk.take_first_steps<6>();
      for (; walk.rest > walk.mass && walk.mass > 0x1p-70; walk.mass *= mean / ++walk.count)
        walk.rest -= walk.mass;
      return walk.count;
    }
    while (true) {
      const double u = uniform(), v = uniform();
      const auto [b, a, margin, count, surely_accepted] = PoissonTry(mean, u, v);
      if (surely_accepted) return count;
      if (count < 0 || (margin < 0.013 && v > margin)) continue;
      const double hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
      const double log_density = needs_series(count, mean)
                                     ? log_poisson_series(count, mean)
                                     : count * std::log(mean) - mean - math::log_gamma(count + 1);
      if (std::log(v * hat) <= log_density) return count;
    }
  }

 private:
  WIDEND_INLINE RandomBlock next() { return stream_.block(element_, used_++); }

  RandomStream stream_;
  index_t element_;
  const double* normals_;
  NormalPair<double> uniforms_{};
  int ready_;
  std::uint32_t used_ = 2;  // The first draws have the blocks before.
};

enum class Domain { any, at_least_0, above_0, probability, rate };

struct Parameter {
  const char* name;
  const char* doc;
  Domain domain;
};

struct Uniform {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = false;
  static constexpr const char *kName = "uniform", *kTitle = "uniform";
  static constexpr std::array kParameters{
      Parameter{"low", "The lower bound of the range, inclusive.", Domain::any},
      Parameter{"high", "The upper bound of the range.", Domain::any}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double low, double high) {
    const double half = draws.uniform() * (high / 2 - low / 2);
    return low + half + half;
  }
};

struct Normal {
  static constexpr bool kDrawsUniforms = false, kDrawsNormals = true;
  static constexpr const char *kName = "normal", *kTitle = "normal";
  static constexpr std::array kParameters{
      Parameter{"mu", "The mean of the distribution.", Domain::any},
      Parameter{"sigma", "The standard deviation.", Domain::at_least_0}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double mu, double sigma) {
    return mu + sigma * draws.normal();
  }
};

struct Exponential {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = false;
  static constexpr const char *kName = "exponential", *kTitle = "exponential";
  static constexpr std::array kParameters{
      Parameter{"lam", "The rate, which is 1 / mean.", Domain::rate}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double rate, double) {
    return -math::log(draws.uniform()) / rate;
  }
};

struct Gamma {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = true;
  static constexpr const char *kName = "gamma", *kTitle = "gamma";
  static constexpr std::array kParameters{
      Parameter{"alpha", "The shape parameter of the distribution.", Domain::above_0},
      Parameter{"beta",
                "The scale when sampling, but the rate (1 / scale) in the density, as in MXNet.",
                Domain::above_0}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double shape, double scale) {
    return draws.gamma(shape) * scale;
  }
};

struct Poisson {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = false;
  static constexpr const char *kName = "poisson", *kTitle = "Poisson";
  static constexpr std::array kParameters{
      Parameter{"lam", "The mean of the distribution.", Domain::at_least_0}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double mean, double) {
    return draws.poisson(mean);
  }
};

struct NegativeBinomial {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = true;
  static constexpr const char *kName = "negative_binomial", *kTitle = "negative binomial";
  static constexpr std::array kParameters{
      Parameter{"k", "The number of successes at which to stop; a sample counts the failures.",
                Domain::at_least_0},
      Parameter{"p", "The probability of success in each trial.", Domain::probability}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double k, double p) {
    return draws.poisson(draws.gamma(k) * ((1 - p) / p));
  }
};

// The negative binomial with k = 1 / alpha and p = 1 / (1 + mu * alpha); with alpha 0, Poisson's.
struct GeneralizedNegativeBinomial {
  static constexpr bool kDrawsUniforms = true, kDrawsNormals = true;
  static constexpr const char *kName = "generalized_negative_binomial",
                              *kTitle = "generalised negative binomial";
  static constexpr std::array kParameters{
      Parameter{"mu", "The mean of the distribution.", Domain::at_least_0},
      Parameter{"alpha", "The dispersion: the variance is mu + alpha * mu^2.", Domain::at_least_0}};

  template <class Source>
  WIDEND_INLINE static double draw(Source& draws, double mu, double alpha) {
    const double spread = alpha + 0x1p-200;  // At that least spread, the factor of mu is 1.
    return draws.poisson(draws.gamma(1 / spread) * spread * mu);
  }
};

}  // namespace widend::distributions
