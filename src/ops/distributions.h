// The distributions with one or two parameters: how to draw from each, and its density.
#pragma once

#include <array>

#include "core/random_stream.h"
#include "ops/box_muller.h"
#include "ops/real_math.h"

namespace widend::distributions {

// As many numbers as one element's draw needs. No other element gets any of them.
class Draws {
 public:
  WIDEND_INLINE Draws(RandomStream stream, index_t element) : stream_(stream), element_(element) {}

  // Within (0, 1).
  WIDEND_INLINE double uniform() { return unit(next().pair(0)); }
  WIDEND_INLINE NormalPair<double> two_uniforms() {
    const RandomBlock block = next();
    return {unit(block.pair(0)), unit(block.pair(1))};
  }
  WIDEND_INLINE double normal() {
    const RandomBlock block = next();
    return box_muller(block.pair(0), block.pair(1)).first;
  }

  // With scale 1, by the method of Marsaglia and Tsang (2000).
  WIDEND_INLINE double gamma(double shape) {
    if (!(shape < math::kInfinity)) return shape;
    const double boost = shape < 1 ? std::pow(uniform(), 1 / shape) : 1;
    const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / (3 * std::sqrt(d));
    while (true) {
      const double x = normal(), step = c * x, root = 1 + step, v = root * root * root;
      if (root <= 0) continue;
      const double u = uniform(), square = x * x;
      // d * (1 - v + log(v)), in a form that keeps its precision when d is large.
      if (u < 1 - 0.0331 * square * square ||
          std::log(u) <
              square / 2 + d * (3 * (std::log1p(step) - step) - step * step * (3 + step))) {
        return boost * d * v;
      }
    }
  }

  // By inversion for a small mean, and else by Hoermann's transformed rejection (1993).
  WIDEND_INLINE double poisson(double mean) {
    if (!(mean < 0x1p200)) return mean;
    if (mean < 10) {
      double count = 0, mass = std::exp(-mean);
      for (double rest = uniform(); rest > mass && mass > 0x1p-70; mass *= mean / ++count)
        rest -= mass;
      return count;
    }
    const double b = 0.931 + 2.53 * std::sqrt(mean), a = -0.059 + 0.02483 * b;
    while (true) {
      const NormalPair<double> two = two_uniforms();
      const double u = two.first - 0.5, v = two.second, margin = 0.5 - std::fabs(u);
      const double count = std::floor((2 * a / margin + b) * u + mean + 0.43);
      if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return count;
      if (count < 0 || (margin < 0.013 && v > margin)) continue;
      const double hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
      if (std::log(v * hat) <= log_poisson(count, mean)) return count;
    }
  }

  // For a large count, Stirling's series lets the large terms cancel before they are rounded.
  WIDEND_INLINE static double log_poisson(double count, double mean) {
    if (count < 100 || mean == 0) return times_log(count, mean) - mean - math::log_gamma(count + 1);
    const double excess = count - mean, z = 1 / (count * count);
    return excess - count * std::log1p(excess / mean) - std::log(2 * math::kPi * count) / 2 -
           math::polynomial(z, 1. / 12, -1. / 360, 1. / 1260) / count;
  }
  WIDEND_INLINE static double times_log(double factor, double x) {
    return factor == 0 ? 0 : factor * std::log(x);
  }

 private:
  WIDEND_INLINE RandomBlock next() { return stream_.block(element_, used_++); }
  WIDEND_INLINE static double unit(std::uint64_t bits) {
    return (static_cast<double>(static_cast<index_t>(bits >> 12)) + 0.5) * 0x1p-52;
  }

  RandomStream stream_;
  index_t element_;
  std::uint32_t used_ = 0;
};

enum class Domain { any, at_least_0, above_0, probability, rate };

struct Parameter {
  const char* name;
  const char* doc;
  Domain domain;
};

// The derivatives of the log density by the sample and by the two parameters.
struct Slopes {
  double x, a, b;
};

inline constexpr double kNever = -math::kInfinity;

WIDEND_INLINE double ratio(double above, double below) { return above == 0 ? 0 : above / below; }

struct Uniform {
  static constexpr const char *kName = "uniform", *kTitle = "even";
  static constexpr std::array kParameters{Parameter{"low", "The lowest value.", Domain::any},
                                          Parameter{"high", "The end of the range.", Domain::any}};

  WIDEND_INLINE static double draw(Draws& draws, double low, double high) {
    const double half = draws.uniform() * (high / 2 - low / 2);
    return low + half + half;
  }
  WIDEND_INLINE static double log_density(double x, double low, double high) {
    return x < low || x > high ? kNever : x - x - std::log(high - low);
  }
  WIDEND_INLINE static Slopes slopes(double, double low, double high) {
    return {0, 1 / (high - low), 1 / (low - high)};
  }
};

struct Normal {
  static constexpr const char *kName = "normal", *kTitle = "normal";
  static constexpr std::array kParameters{
      Parameter{"mu", "The mean.", Domain::any},
      Parameter{"sigma", "The standard deviation.", Domain::at_least_0}};

  WIDEND_INLINE static double draw(Draws& draws, double mu, double sigma) {
    return mu + sigma * draws.normal();
  }
  WIDEND_INLINE static double log_density(double x, double mu, double sigma) {
    const double z = (x - mu) / sigma;
    return -z * z / 2 - std::log(sigma) - 0.9189385332046728;
  }
  WIDEND_INLINE static Slopes slopes(double x, double mu, double sigma) {
    const double z = (x - mu) / sigma;
    return {-z / sigma, z / sigma, (z * z - 1) / sigma};
  }
};

struct Exponential {
  static constexpr const char *kName = "exponential", *kTitle = "exponential";
  static constexpr std::array kParameters{Parameter{"lam", "The rate.", Domain::rate}};

  WIDEND_INLINE static double draw(Draws& draws, double rate, double) {
    return -std::log(draws.uniform()) / rate;
  }
  WIDEND_INLINE static double log_density(double x, double rate, double) {
    return x < 0 ? kNever : std::log(rate) - rate * x;
  }
  WIDEND_INLINE static Slopes slopes(double x, double rate, double) {
    return {-rate, 1 / rate - x, 0};
  }
};

struct Gamma {
  static constexpr const char *kName = "gamma", *kTitle = "gamma";
  static constexpr std::array kParameters{
      Parameter{"alpha", "The shape.", Domain::above_0},
      Parameter{"beta", "As in MXNet: the scale of a draw, but the rate of a density.",
                Domain::above_0}};

  WIDEND_INLINE static double draw(Draws& draws, double shape, double scale) {
    return draws.gamma(shape) * scale;
  }
  WIDEND_INLINE static double log_density(double x, double shape, double rate) {
    if (x < 0) return kNever;
    return shape * std::log(rate) + Draws::times_log(shape - 1, x) - rate * x -
           math::log_gamma(shape);
  }
  WIDEND_INLINE static Slopes slopes(double x, double shape, double rate) {
    return {ratio(shape - 1, x) - rate, std::log(rate * x) - math::digamma(shape),
            shape / rate - x};
  }
};

struct Poisson {
  static constexpr const char *kName = "poisson", *kTitle = "Poisson";
  static constexpr std::array kParameters{Parameter{"lam", "The mean.", Domain::at_least_0}};

  WIDEND_INLINE static double draw(Draws& draws, double mean, double) {
    return draws.poisson(mean);
  }
  WIDEND_INLINE static double log_density(double x, double mean, double) {
    return x < 0 ? kNever : Draws::log_poisson(x, mean);
  }
  WIDEND_INLINE static Slopes slopes(double x, double mean, double) {
    return {0, ratio(x, mean) - 1, 0};
  }
};

struct NegativeBinomial {
  static constexpr const char *kName = "negative_binomial", *kTitle = "negative binomial";
  static constexpr std::array kParameters{
      Parameter{"k", "The successes to wait for; a draw counts the failures.", Domain::at_least_0},
      Parameter{"p", "The chance of a success.", Domain::probability}};

  WIDEND_INLINE static double draw(Draws& draws, double k, double p) {
    return draws.poisson(draws.gamma(k) * ((1 - p) / p));
  }
  WIDEND_INLINE static double log_density(double x, double k, double p) {
    if (x < 0) return kNever;
    return math::log_gamma(x + k) - math::log_gamma(x + 1) - math::log_gamma(k) + k * std::log(p) +
           Draws::times_log(x, 1 - p);
  }
  WIDEND_INLINE static Slopes slopes(double x, double k, double p) {
    return {0, math::digamma(x + k) - math::digamma(k) + std::log(p), k / p - ratio(x, 1 - p)};
  }
};

// The negative binomial with k = 1 / alpha and p = 1 / (1 + mu * alpha); with alpha 0, Poisson's.
struct GeneralizedNegativeBinomial {
  static constexpr const char *kName = "generalized_negative_binomial",
                              *kTitle = "generalised negative binomial";
  static constexpr std::array kParameters{
      Parameter{"mu", "The mean.", Domain::at_least_0},
      Parameter{"alpha", "The variance is mu + alpha * mu^2.", Domain::at_least_0}};

  WIDEND_INLINE static double draw(Draws& draws, double mu, double alpha) {
    return draws.poisson(alpha < 0x1p-200 ? mu : draws.gamma(1 / alpha) * alpha * mu);
  }
  WIDEND_INLINE static double log_density(double x, double mu, double alpha) {
    if (alpha == 0) return Poisson::log_density(x, mu, 0);
    return NegativeBinomial::log_density(x, 1 / alpha, 1 / (1 + mu * alpha));
  }
  WIDEND_INLINE static Slopes slopes(double x, double mu, double alpha) {
    if (alpha == 0) return {0, ratio(x, mu) - 1, ((x - mu) * (x - mu) - x) / 2};
    const double k = 1 / alpha, p = 1 / (1 + mu * alpha);
    const Slopes inner = NegativeBinomial::slopes(x, k, p);
    return {0, -inner.b * alpha * p * p, -inner.a * k * k - inner.b * mu * p * p};
  }
};

}  // namespace widend::distributions
