// Gradient descent: plain, with momentum, and by signs.
#include "ops/optim/update.h"

namespace widend {
namespace {

struct Sgd : RuleBase {
  static constexpr index_t kStates = 0;
  static constexpr bool kLazyByPosition = true;

  Sgd() { lazy_update = true; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(op.name("sgd_update").also_in_sparse().info,
                    "Stochastic gradient descent: w -= lr * (g + wd * w).", {});
    declare_decay(declare_rate(op));
    declare_scaling(op);
  }
  // Without decay, a row that has no gradient stays as it is anyway.
  bool is_lazy(const Spec&) const { return lazy_update || wd == 0; }

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T*) const {
    return T(1 - lr * wd) * w - T(lr) * scaled(grad);
  }
};

struct WithMomentum : RuleBase {
  static constexpr index_t kStates = 1;

  double momentum = 0;

  template <class Op>
  static Schema<Op>& declare_momentum(Schema<Op>& op) {
    return op.param("momentum", &WithMomentum::momentum, "The momentum: the decay rate of `mom`.");
  }
  template <class Op>
  static void describe_as(Schema<Op>& op, const char* formula) {
    describe_update(op.info, formula, {{"mom", "The momentum buffer."}});
    declare_decay(declare_momentum(declare_rate(op)));
    declare_scaling(op);
  }
};

struct SgdMomentum : WithMomentum {
  static constexpr bool kLazyByPosition = true;

  SgdMomentum() { lazy_update = true; }

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("sgd_mom_update").also_in_sparse(),
                "Stochastic gradient descent with momentum: mom = momentum * mom - lr * (g + wd * "
                "w); w += mom.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* mom) const {
    *mom = T(momentum) * *mom - T(lr * wd) * w - T(lr) * scaled(grad);
    return w + *mom;
  }
};

struct Nesterov : WithMomentum {
  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("nag_mom_update"),
                "Nesterov momentum. With s = lr * (g + wd * w): mom = momentum * mom - s; w += "
                "momentum * mom - s.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* mom) const {
    const T step = T(lr) * (scaled(grad) + T(wd) * w);
    *mom = T(momentum) * *mom - step;
    return w + (T(momentum) * *mom - step);
  }
};

template <class T>
WIDEND_INLINE T sign(T x) {
  return (x > 0 ? T(1) : T(0)) - (x < 0 ? T(1) : T(0));
}

struct SignSgd : RuleBase {
  static constexpr index_t kStates = 0;

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_update(op.name("signsgd_update").info,
                    "Descent by the gradient's sign: w -= lr * (sign(grad) + wd * w). Scaling and "
                    "clipping have no effect.",
                    {});
    declare_decay(declare_rate(op));
    declare_scaling(op);
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T*) const {
    return T(1 - lr * wd) * w - T(lr) * sign(grad);
  }
};

struct Signum : WithMomentum {
  double wd_lh = 0;

  template <class Op>
  static void describe(Schema<Op>& op) {
    describe_as(op.name("signum_update"),
                "Signum: mom = momentum * mom - (1 - momentum) * (g + wd * w); w += lr * "
                "(sign(mom) - wd_lh * w).");
    op.param("wd_lh", &Signum::wd_lh,
             "Decoupled weight decay, which does not pass through the momentum.");
  }
  template <class T>
  WIDEND_INLINE T operator()(T w, T grad, T* mom) const {
    *mom = T(momentum) * *mom - T(1 - momentum) * (T(wd) * w + scaled(grad));
    return T(1 - lr * wd_lh) * w + T(lr) * sign(*mom);
  }
};

// One weight's update must not change what another's reads or writes.
void check_apart(Arrays in, index_t group, Arrays outs) {
  const auto check = [&](const Array& written, index_t own) {
    for (index_t i = 0; i < std::ssize(in); ++i) {
      const index_t other = i / group;
      if (other != own &&
          (written.overlaps(in[i]) || (!outs.empty() && written.overlaps(outs[other])))) {
        fail(ErrorKind::value, "the updates of weights ", own, " and ", other,
             " share memory that one of them changes");
      }
    }
  };
  for (index_t i = 0; i < std::ssize(in); ++i) {
    if (i % group >= 2) check(in[i], i / group);
  }
  for (index_t i = 0; i < std::ssize(outs); ++i) check(outs[i], i);
}

// The arrays come in one group for each weight. With `kPreloaded`, the rates and decays follow.
template <class Rule, bool kMaster, bool kPreloaded>
struct UpdateMany : Rule {
  static constexpr index_t kGroup = 2 + Rule::kStates + kMaster;

  std::vector<double> lrs, wds;
  index_t num_weights = 1;

  UpdateMany() { this->lazy_update = false; }

  static void declare(Schema<UpdateMany>& op) {
    const OpInfo& one = info_of<UpdateOne<Rule, kMaster>>();
    std::string group;
    for (const InputInfo& input : one.inputs) group += cat(group.empty() ? "" : ", ", input.name);
    op.name(cat(kPreloaded ? "preloaded_" : "", "multi_", one.names[0]).c_str());
    op.doc(
        cat("`", one.names[0], "` for several weights. If one is refused, none changes.").c_str());
    op.input("data",
             cat("For each weight in turn: ", group,
                 kPreloaded ? ". Then a vector of the learning rates, and one of the decays." : ".")
                 .c_str());
    op.variadic().sparse();
    if constexpr (!kPreloaded) {
      op.param("lrs", &UpdateMany::lrs, "Each weight's learning rate.").required();
      op.param("wds", &UpdateMany::wds, "The weight decay of each weight.").required();
    }
    if constexpr (Rule::kStates > 0) Rule::declare_momentum(op);
    Rule::declare_scaling(op);
    op.param("num_weights", &UpdateMany::num_weights, "The number of weights to update.");
    Rule::declare_lazy(op).keyword_only();
  }
  index_t output_count() const { return num_weights; }
  SpecList infer(Specs in) const {
    const index_t arrays = checked_add(checked_mul(num_weights, kGroup), 2 * kPreloaded);
    if (std::ssize(in) != arrays || num_weights < 0) {
      fail(ErrorKind::value, "`num_weights` is ", num_weights, ", which takes ", arrays,
           " arrays, not ", in.size());
    }
    const index_t rates = kPreloaded ? in[arrays - 2].size() : std::ssize(lrs);
    const index_t decays = kPreloaded ? in[arrays - 1].size() : std::ssize(wds);
    if (rates != num_weights || decays != num_weights) {
      fail(ErrorKind::value, "there are ", num_weights, " weights, but ", rates,
           " learning rates and ", decays, " decays");
    }
    SpecList results;
    for (index_t i = 0; i < num_weights; ++i) {
      results.push_back(infer_update(in.subspan(i * kGroup, kGroup),
                                     info_of<UpdateOne<Rule, kMaster>>().inputs, Rule::kStates,
                                     kMaster));
    }
    return results;
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    const std::vector<double> rates = kPreloaded ? numbers_in(in[in.size() - 2], "lrs") : lrs;
    const std::vector<double> decays = kPreloaded ? numbers_in(in.back(), "wds") : wds;
    check_apart(in.first(num_weights * kGroup), kGroup, outs);
    std::vector<Update> updates;
    for (index_t i = 0; i < num_weights; ++i) {
      const Arrays own = in.subspan(i * kGroup, kGroup);
      updates.emplace_back(UpdateCall{own[0], own[1], own.subspan(2, Rule::kStates),
                                      kMaster ? own.back() : Array(),
                                      outs.empty() ? Array() : outs[i], this->lazy_update,
                                      info_of<UpdateOne<Rule, kMaster>>().inputs});
    }
    std::optional<CriticalSection> whole;
    if (kGroup > 2 || !outs.empty()) whole.emplace();
    ArrayList results;
    for (Rule rule = *this; const Update& update : updates) {
      rule.lr = rates[results.size()];
      rule.wd = decays[results.size()];
      results.push_back(update.run(rule));
    }
    return results;
  }
};

template <class... Rules>
bool register_every_form() {
  return register_operators<UpdateOne<Rules>..., UpdateOne<Rules, true>...,
                            UpdateMany<Rules, false, false>..., UpdateMany<Rules, true, false>...,
                            UpdateMany<Rules, false, true>..., UpdateMany<Rules, true, true>...>();
}

[[maybe_unused]] const bool registered_forms = register_every_form<Sgd, SgdMomentum>();

}  // namespace

WIDEND_REGISTER(UpdateOne<Nesterov>, UpdateOne<Nesterov, true>, UpdateOne<SignSgd>,
                UpdateOne<Signum>);

}  // namespace widend
