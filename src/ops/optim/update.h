// What the optimizer operators share: their checks, sparse and lazy forms, and master weights.
// A rule (device/optimizer_job.h) adds its arithmetic, its names and its parameters.
#pragma once

#include "device/cpu/apply_optimizer.h"
#include "device/sparse_storage.h"
#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/launch.h"

#ifdef WIDEND_WITH_CUDA
#include "device/cuda/apply_optimizer.h"
#endif

namespace widend {

struct UpdateCall {
  Array weight, grad;
  Arrays states;
  Array master;  // If given, float32 weights, which the rule reads and which get its result too.
  Array out;
  bool lazy;
  std::span<const InputInfo> names;  // Of the weight, the gradient and the states.
  bool gives_step = false;    // The result is no weight, but a step for the rows that were visited.
  bool reads_weight = false;  // The rule gets the weight for `grad`, which only names the rows.
};

// Throws unless a gradient or a state has the weight's dtype, or one is float32 and one of 16 bits.
void require_dtype_for(const Spec& weight, const Spec& array, std::string_view name);

void require_dense_or_row_sparse(const Spec& array, std::string_view name);

// The new weight's spec. `in` has the weight, the gradient and `states` states, which `names` name,
// and ends with the master weights if there are any.
Spec infer_update(Specs in, std::span<const InputInfo> names, index_t states, bool has_master);

// The same for a rule that gives a step, and not the weight.
Spec infer_step(Specs in, std::span<const InputInfo> names, index_t states, bool has_master,
                bool lazy);

// Stands in for a rule that skips its update: a branch in the rule would keep its loop scalar.
struct KeepWeight {
  static constexpr index_t kStates = 0;

  template <class T>
  WIDEND_INLINE T operator()(T w, T, T*) const {
    return w;
  }
};

// One weight's update, for arrays that `infer_update` accepts. Making it does all else that can be
// refused, and changes no value. If it writes a sparse array, other writers wait until it is
// destroyed.
class Update {
 public:
  explicit Update(const UpdateCall& call);

  template <class Rule>
  Array run(const Rule& rule) const {
    std::optional<CriticalSection> whole;
    if (in_place_) whole.emplace();
    with_real(job_.working, [&]<class T>() {
      if (job_.count == 0 || job_.columns == 0) return;
      WIDEND_IF_GPU(device_of(result_), cuda::apply_optimizer<T>(gpu, rule, job_));
      cpu::apply_optimizer<T>(rule, job_);
    });
    return finish();
  }

 private:
  void plan_dense(const UpdateCall& call);
  void plan_rows(const UpdateCall& call);
  OptimizerJob::Operand rows_in(const Array& array);
  Array finish() const;

  std::unique_ptr<SparseWriteLock> writing_;
  bool in_place_;  // Whether it changes any of the caller's arrays.
  OptimizerJob job_;
  Array result_, out_, rows_;
  ArrayList held_;
  std::vector<std::pair<Array, RowTable>> replacements_;
};

// An array's elements, read back to the host.
std::vector<double> numbers_in(const Array& array, std::string_view name);

template <class T>
WIDEND_INLINE T clipped(T x, double limit) {
  const T high = limit < 0 ? std::numeric_limits<T>::infinity() : static_cast<T>(limit);
  const T raised = x < -high ? -high : x;
  return raised > high ? high : raised;
}

struct RuleBase {
  static constexpr bool kGivesStep = false;
  static constexpr bool kLazyByPosition = false;  // Whether MXNet's operator has `lazy_update`.

  double lr = 0, wd = 0, rescale_grad = 1, clip_gradient = -1;
  bool lazy_update = false;

  // The gradient as the rule sees it, without the weight's decay and with it.
  template <class T>
  WIDEND_INLINE T scaled(T grad) const {
    return clipped(T(rescale_grad) * grad, clip_gradient);
  }
  template <class T>
  WIDEND_INLINE T decayed(T grad, T w) const {
    return clipped(T(rescale_grad) * grad + T(wd) * w, clip_gradient);
  }

  // Works out what the loop needs from the parameters.
  void prepare() {}
  bool is_lazy(const Spec&) const { return lazy_update; }

  template <class Op>
  static Schema<Op>& declare_rate(Schema<Op>& op) {
    return op.param("lr", &RuleBase::lr, "The learning rate.").required();
  }
  template <class Op>
  static Schema<Op>& declare_decay(Schema<Op>& op) {
    return op.param("wd", &RuleBase::wd, "The weight decay.");
  }
  template <class Op>
  static void declare_scaling(Schema<Op>& op, const char* clip = "clip_gradient") {
    op.param("rescale_grad", &RuleBase::rescale_grad,
             "The factor by which the gradient is multiplied.");
    declare_clip(op, clip);
  }
  template <class Op>
  static void declare_clip(Schema<Op>& op, const char* name = "clip_gradient") {
    op.param(name, &RuleBase::clip_gradient,
             "Clip each element of the rescaled gradient to this absolute value; negative for no "
             "clipping.");
  }
  template <class Op>
  static Schema<Op>& declare_lazy(Schema<Op>& op) {
    return op.param("lazy_update", &RuleBase::lazy_update,
                    "With a row_sparse gradient, update only the rows that it stores.");
  }
};

// For a rule's `describe`. `formula` uses g for clip(rescale_grad * grad), and G for the same with
// wd * weight inside the clip.
void describe_update(OpInfo& info, const char* formula, std::initializer_list<InputInfo> states);

// Declares the input `weight32`, and names the operator for it.
void describe_master(OpInfo& info);

template <class Rule, bool kMaster = false>
struct UpdateOne : Rule {
  static void declare(Schema<UpdateOne>& op) {
    Rule::describe(op);
    if (kMaster) describe_master(op.info);
    Rule::declare_lazy(op).info.params.back().keyword_only = !Rule::kLazyByPosition;
  }
  Spec infer(Specs in) const {
    Rule(*this).prepare();  // It refuses bad parameters.
    const auto& names = info_of<UpdateOne>().inputs;
    return Rule::kGivesStep ? infer_step(in, names, Rule::kStates, kMaster, this->is_lazy(in[0]))
                            : infer_update(in, names, Rule::kStates, kMaster);
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    Rule rule = *this;
    rule.prepare();
    const UpdateCall call{in[0],
                          in[1],
                          in.subspan(2, Rule::kStates),
                          kMaster ? in.back() : Array(),
                          out,
                          rule.is_lazy(in[0].spec()),
                          info_of<UpdateOne>().inputs,
                          Rule::kGivesStep};
    const Update update(call);
    if constexpr (requires { rule.skips(); }) {
      if (rule.skips()) return update.run(KeepWeight());
    }
    return update.run(rule);
  }
};

}  // namespace widend
