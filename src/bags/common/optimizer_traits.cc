#include "bags/common/optimizer_traits.h"

#include <cmath>

#include "bags/common/optimizers.h"

namespace widend {
namespace bags {
namespace {

// A row without columns, which counts the sums that an optimizer asks for.
struct CountingRow {
  double v = 0;
  index_t sums = 0;

  WIDEND_INLINE static double sqrt(double x) { return x; }
  WIDEND_INLINE double count() const { return 1; }
  template <class Function>
  WIDEND_INLINE void each(const Function&) const {}
  template <class Function>
  WIDEND_INLINE double sum(const Function&) {
    return static_cast<double>(++sums);
  }
};

// Adding less than half the spacing of a type's largest values makes no finite value infinite. So
// most optimizers can be cleared by the size of the gradient alone, whatever the tables hold.

// An optimizer without a bound of its own always gets a dry run.
template <class Optimizer>
bool is_bounded(const Optimizer&, const Bounds&) {
  return false;
}

bool is_bounded(const optimizers::Sgd&, const Bounds& b) {
  return b.gradient < b.addend && b.r.lr * b.gradient < b.step;
}

bool is_bounded(const optimizers::Adagrad&, const Bounds& b) {
  return b.squares_fit(b.gradient) && b.r.lr * b.gradient < b.addend && b.r.lr < b.step;
}

bool is_bounded(const optimizers::RowwiseAdagrad&, const Bounds& b) {
  const double w = b.r.l2 == 0 && b.r.max_norm == 0 ? 0 : b.held(false);
  const double step = b.r.lr * std::sqrt(b.width);
  return b.squares_fit(b.gradient + b.r.l2 * w) && b.r.lr / b.r.eps < b.addend && step < b.step &&
         std::abs(b.r.kept) <= 1 && (b.r.max_norm == 0 || b.squares_fit(w + step));
}

// By the Cauchy-Schwarz inequality, the moments that Adam itself made have |m| <= ratio * sqrt(v).
template <Per kSquares, bool kLayerwise>
bool adam_is_bounded(const optimizers::AdamFamily<kSquares, kLayerwise>&, const Bounds& b) {
  const Hyperparameters<double>& r = b.r;
  const double decline = r.beta1 == 0 ? 0 : r.beta1 * r.beta1 / r.beta2;
  const double ratio = 2 * r.rest1 * r.unbias1 *
                       std::sqrt((kSquares == Per::row ? b.width : 1) / (r.rest2 * (1 - decline)));
  const double direction = ratio / std::sqrt(r.unbias2);
  if (!(b.squares_fit(b.gradient) && b.squares_fit(ratio) && r.unbias1 / r.eps < b.addend)) {
    return false;
  }
  if (!kLayerwise) return r.decay <= 1 && r.lr * r.decay <= 0.5 && r.lr * direction < b.step;
  const double w = b.held(false), norm = std::sqrt(b.width) * w, u = direction + r.decay * w;
  return b.squares_fit(w) && b.squares_fit(u) && (1 + r.lr) * norm / b.smallest < b.addend &&
         r.lr * std::max(2 * norm, u) < b.step;
}

template <class Optimizer>
  requires requires(Bounds b) { adam_is_bounded(Optimizer(), b); }
bool is_bounded(const Optimizer& optimizer, const Bounds& b) {
  return adam_is_bounded(optimizer, b);
}

bool is_bounded(const optimizers::Lars&, const Bounds& b) {
  const Hyperparameters<double>& r = b.r;
  const double w = b.held(true), norm = std::sqrt(b.width) * w, g = b.gradient + r.decay * w;
  return b.squares_fit(w) && b.squares_fit(g) &&
         (1 + r.lr) * r.eta * norm / b.smallest < b.addend &&
         r.momentum * w + r.lr * std::max(g, 2 * r.eta * norm) < b.step;
}

bool is_bounded(const optimizers::Ftrl&, const Bounds& b) {
  const double held = b.held(true), z = held + b.gradient + b.gradient * held / b.r.lr;
  return b.squares_fit(b.gradient) && b.gradient * held < b.addend && z < b.addend &&
         b.r.lr * z / b.r.beta < b.step;
}

}  // namespace

OptimizerState state_of(index_t optimizer) {
  OptimizerState state{};
  with_optimizer(optimizer,
                 [&]<class Optimizer>() { state = {Optimizer::kMomentum, Optimizer::kSquares}; });
  return state;
}

index_t sums_per_row(const BagsConfig& config) {
  CountingRow row;
  const Hyperparameters<double> rates{.max_norm = config.training.max_norm};
  with_optimizer(config.optimizer, [&]<class Optimizer>() { Optimizer::update(row, rates); });
  return row.sums;
}

bool stays_finite(index_t optimizer, const Bounds& bounds) {
  bool safe = false;
  with_optimizer(optimizer, [&]<class Optimizer>() { safe = is_bounded(Optimizer(), bounds); });
  return safe;
}

}  // namespace bags

const std::vector<OptimizerInfo>& bag_optimizers() {
  static const auto& all = *std::apply(
      [](auto... each) { return new std::vector<OptimizerInfo>{{each.kName, each.kSettings}...}; },
      optimizers::Optimizers());
  return all;
}

}  // namespace widend
