// Optimizers that divide each step by the root of past squared gradients.
#include <cmath>

#include "ops/optim/update.h"

namespace widend {
namespace {

struct Adagrad : RuleBase {
  static constexpr index_t kStates = 1;

  double epsilon = 1e-7;

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(op.name("sparse.adagrad_update").info,
                    "Adagrad: history += g^2; w -= lr * (g / sqrt(history + epsilon) + wd * w).",
                    {{"history", "The sum of squared gradients."}});
    declare_rate(op).param(
        "epsilon", &Adagrad::epsilon,
        "A small constant added under the square root, for numerical stability.");
    declare_scaling(declare_decay(op));
  }
  // Without decay, a row that has no gradient stays as it is anyway.
  bool is_lazy(const Spec&) const { return lazy_update || wd == 0; }

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* history) const {
    const T g = scaled(grad);
    *history += g * g;
    return w - T(lr) * (g / std::sqrt(*history + T(epsilon)) + T(wd) * w);
  }
};

struct Adadelta : RuleBase {
  static constexpr index_t kStates = 2;

  double rho = 0.9, epsilon = 1e-5;

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(op.name("_adadelta_update").info, "AdaDelta (Zeiler, 2012).",
                    {{"squares", "The running mean of the squared gradient."},
                     {"steps", "The running mean of the squared updates."}});
    op.param("rho", &Adadelta::rho, "The decay rate of both running means.");
    declare_scaling(declare_decay(
        op.param("epsilon", &Adadelta::epsilon,
                 "A small constant added under both square roots, for numerical stability.")));
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* means) const {
    const T g = scaled(grad);
    means[0] = T(rho) * means[0] + T(1 - rho) * (g * g);
    const T step = std::sqrt(means[1] + T(epsilon)) / std::sqrt(means[0] + T(epsilon)) * g;
    means[1] = T(rho) * means[1] + T(1 - rho) * (step * step);
    return w - (step + T(wd) * w);
  }
};

template <bool kCentered>
struct RmsProp : RuleBase {
  static constexpr index_t kStates = kCentered ? 3 : 1;

  double gamma1 = 0.95, gamma2 = 0.9, epsilon = 1e-8, clip_weights = -1;

  template <class Op>
  static void describe(Schema<Op>& op) {
    const InputInfo squares{"n", "The running mean of the squared gradient."};
    if (kCentered) {
      describe_update(
          op.name("rmspropalex_update").info,
          "Centred RMSProp: delta = gamma2 * delta - lr * G / sqrt(n - g^2 + epsilon); w += delta.",
          {squares, {"g", "The running mean of the gradient."}, {"delta", "The momentum buffer."}});
    } else {
      describe_update(op.name("rmsprop_update").info, "RMSProp: w -= lr * G / sqrt(n + epsilon).",
                      {squares});
    }
    declare_rate(op).param("gamma1", &RmsProp::gamma1, "The decay rate of the running means.");
    if (kCentered) op.param("gamma2", &RmsProp::gamma2, "The momentum: the decay rate of `delta`.");
    declare_scaling(declare_decay(
        op.param("epsilon", &RmsProp::epsilon,
                 "A small constant added under the square root, for numerical stability.")));
    op.param(
        "clip_weights", &RmsProp::clip_weights,
        "Clip the new weights to [-clip_weights, clip_weights]; a negative value turns that off.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* states) const {
    const T g = decayed(grad, w);
    states[0] = T(gamma1) * states[0] + T(1 - gamma1) * (g * g);
    if constexpr (kCentered) {
      states[1] = T(gamma1) * states[1] + T(1 - gamma1) * g;
      const T spread = states[0] - states[1] * states[1];  // Rounding can take it below 0.
      states[2] =
          T(gamma2) * states[2] - T(lr) * (g / std::sqrt((spread < 0 ? 0 : spread) + T(epsilon)));
      return clipped(w + states[2], clip_weights);
    } else {
      return clipped(w - T(lr) * (g / std::sqrt(states[0] + T(epsilon))), clip_weights);
    }
  }
};

struct Ftrl : RuleBase {
  static constexpr index_t kStates = 2;

  double lamda1 = 0.01, beta = 1;

  Ftrl() { lazy_update = true; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(
        op.name("ftrl_update").also_in_sparse().info,
        "z += g - (sqrt(n + g^2) - sqrt(n)) * w / lr; n += g^2; w = (sign(z) * lamda1 - z) / "
        "((beta + sqrt(n)) / lr + wd), or 0 where |z| <= lamda1. An element that has had no "
        "gradient yet keeps its value. It is always lazy on a row_sparse weight.",
        {{"z", "The sum of adjusted gradients."}, {"n", "The sum of squared gradients."}});
    declare_rate(op).param("lamda1", &Ftrl::lamda1, "The strength of the L1 penalty.");
    declare_scaling(declare_decay(
        op.param("beta", &Ftrl::beta,
                 "The smoothing term added to sqrt(n) in the per-element learning rate.")));
  }
  bool is_lazy(const Spec& weight) const { return lazy_update || !weight.is_dense(); }
  bool skips() const { return lr == 0; }  // The rule divides by it.

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* states) const {
    T &z = states[0], &n = states[1];
    const T g = scaled(grad), root = std::sqrt(n + g * g);
    z += g - (root - std::sqrt(n)) * w / T(lr);
    n += g * g;
    const T shrunk = (std::copysign(T(lamda1), z) - z) / ((T(beta) + root) / T(lr) + T(wd));
    const T trained = std::fabs(z) <= T(lamda1) ? 0 : shrunk;
    return std::fabs(z) + n == 0 ? w : trained;
  }
};

}  // namespace

WIDEND_REGISTER(UpdateOne<Adagrad>, UpdateOne<Adadelta>, UpdateOne<RmsProp<false>>,
                UpdateOne<RmsProp<true>>, UpdateOne<Ftrl>);

}  // namespace widend
