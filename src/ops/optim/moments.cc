// Adam and its relatives, which keep running means of the gradient and of its square.
#include <cmath>

#include "ops/optim/update.h"

namespace widend {
namespace {

struct TwoMoments : RuleBase {
  static constexpr index_t kStates = 2;

  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  index_t t = 1;

  template <class Op>
  static Schema<Op>& describe_as(Schema<Op>& op, const char* formula) {
    describe_update(op.info, formula,
                    {{"mean", "The running mean of the gradient (the first moment)."},
                     {"var", "The running mean of the squared gradient (the second moment)."}});
    return op;
  }
  template <class Op>
  static Schema<Op>& declare_betas(Schema<Op>& op) {
    op.param("beta1", &TwoMoments::beta1, "The decay rate of the first moment.");
    op.param("beta2", &TwoMoments::beta2, "The decay rate of the second moment.");
    return op.param("epsilon", &TwoMoments::epsilon,
                    "A small constant added to the denominator, for numerical stability.");
  }
  template <class Op>
  static Schema<Op>& declare_step(Schema<Op>& op) {
    return op.param("t", &TwoMoments::t, "The index of this update, counted from 1.").required();
  }

  // How much of a running mean that began at 0 is made of gradients by now.
  double filled(double beta) const {
    require_at_least(1, t, "t");
    return 1 - std::pow(beta, static_cast<double>(t));
  }
  template <class T>
  WIDEND_INLINE void follow(T g, T* moments) const {
    moments[0] = T(beta1) * moments[0] + T(1 - beta1) * g;
    moments[1] = T(beta2) * moments[1] + T(1 - beta2) * (g * g);
  }
  template <class T>
  WIDEND_INLINE T direction(T mean, T var) const {
    return mean / (std::sqrt(var) + T(epsilon));
  }
};

struct Adam : TwoMoments {
  static constexpr bool kLazyByPosition = true;

  Adam() { lazy_update = true; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("adam_update").also_in_sparse(),
                "Adam, without bias correction: `mean` and `var` are updated from G; w -= lr * "
                "mean / (sqrt(var) + epsilon).");
    declare_scaling(declare_decay(declare_betas(declare_rate(op))));
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* moments) const {
    follow(decayed(grad, w), moments);
    return w - T(lr) * direction(moments[0], moments[1]);
  }
};

struct AdamW : TwoMoments {
  double eta = 1;

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("contrib.adamw_update"),
                "AdamW: `mean` and `var` are updated from g; w -= eta * (lr * mean / (sqrt(var) + "
                "epsilon) + wd * w).");
    op.param("rescale_grad", &AdamW::rescale_grad,
             "The factor by which the gradient is multiplied, which may be an array of one "
             "element. If it is 0 or not finite, the update is skipped.")
        .required();
    declare_rate(op)
        .param("eta", &AdamW::eta,
               "The schedule multiplier, which scales the whole update, weight decay included.")
        .required();
    declare_clip(declare_decay(declare_betas(op)));
  }
  bool skips() const { return rescale_grad == 0 || !std::isfinite(rescale_grad); }

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* moments) const {
    follow(scaled(grad), moments);
    return w - T(eta) * (T(lr) * direction(moments[0], moments[1]) + T(wd) * w);
  }
};

struct Adamax : TwoMoments {
  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(
        op.name("_adamax_update"),
        "Adamax: `mean` is updated from G; var = max(beta2 * var, |G|); w -= lr * mean / var.");
    declare_scaling(declare_decay(declare_betas(declare_rate(op))));
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* moments) const {
    const T g = decayed(grad, w), faded = T(beta2) * moments[1], size = std::fabs(g);
    moments[0] = T(beta1) * moments[0] + T(1 - beta1) * g;
    moments[1] = faded > size ? faded : size;
    return w - T(lr) * moments[0] / (moments[1] == 0 ? 1 : moments[1]);
  }
};

struct Ftml : TwoMoments {
  static constexpr index_t kStates = 3;

  double reach = 1, unbias = 1;

  Ftml() { beta1 = 0.6; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(op.name("ftml_update").info,
                    "Follow the moving leader (Zheng and Kwok, 2017), with the gradient G.",
                    {{"d", "The denominator of the previous update, in w = -z / d."},
                     {"v", "The running mean of the squared gradient."},
                     {"z", "The numerator of the previous update, in w = -z / d."}});
    declare_scaling(declare_decay(declare_step(declare_betas(declare_rate(op)))), "clip_grad");
  }
  void prepare() {
    reach = filled(beta1) / lr;
    unbias = 1 / filled(beta2);
  }
  bool skips() const { return lr == 0; }  // The rule divides by it.

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* states) const {
    T &d = states[0], &v = states[1], &z = states[2];
    const T g = decayed(grad, w), before = d;
    v = T(beta2) * v + T(1 - beta2) * (g * g);
    d = T(reach) * (std::sqrt(v * T(unbias)) + T(epsilon));
    z = T(beta1) * z + T(1 - beta1) * g - (d - T(beta1) * before) * w;
    return -z / d;
  }
};

struct LambDirection : TwoMoments {
  static constexpr bool kGivesStep = true;

  bool bias_correction = true;
  double unbias1 = 1, unbias2 = 1;

  LambDirection() { epsilon = 1e-6; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("lamb_update_phase1"),
                "LAMB's first phase: `mean` and `var` are updated from g. It returns the direction "
                "mean / (sqrt(var) + epsilon) + wd * w, for `lamb_update_phase2`.");
    declare_step(declare_betas(op));
    op.param("bias_correction", &LambDirection::bias_correction,
             "Correct both moments for their bias towards their initial zeros.");
    declare_scaling(declare_decay(op).required());
  }
  void prepare() {
    if (!bias_correction) return;
    unbias1 = 1 / filled(beta1);
    unbias2 = 1 / filled(beta2);
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* moments) const {
    follow(scaled(grad), moments);
    return direction(moments[0] * T(unbias1), moments[1] * T(unbias2)) + T(wd) * w;
  }
};

}  // namespace

WIDEND_REGISTER(UpdateOne<Adam>, UpdateOne<AdamW>, UpdateOne<Adamax>, UpdateOne<Ftml>,
                UpdateOne<LambDirection>, UpdateOne<LambDirection, true>);

}  // namespace widend
