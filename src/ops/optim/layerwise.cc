// Steps whose size is set for a whole row or a whole weight, and the sums that they need.
#include <cmath>

#include "ops/common/ops.h"
#include "ops/optim/accumulate.h"
#include "ops/optim/update.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

struct ApplyStep : RuleBase {
  static constexpr index_t kStates = 0;

  template <class T>
  WIDEND_INLINE T operator()(T w, T step, T*) const {
    return w - T(lr) * step;
  }
};

template <bool kMaster>
struct LambStep : ApplyStep {
  double lower_bound = -1, upper_bound = -1;

  static void declare(Schema<LambStep>& op) {
    op.name("lamb_update_phase2")
        .doc(
            "LAMB's second phase: w -= lr * r1 / r2 * g, with a trust ratio of 1 if either norm is "
            "0. The weight changes only with out=weight.");
    op.input("weight", "The weights w.")
        .sparse()
        .input("g", "The update direction, from `lamb_update_phase1`.")
        .sparse();
    op.input("r1", "The norm of the weights, as one element.")
        .input("r2", "The norm of the update direction `g`, as one element.");
    if (kMaster) describe_master(op.info);
    declare_rate(op).param("lower_bound", &LambStep::lower_bound,
                           "The lower bound to which `r1` is clipped; negative for no limit.");
    op.param("upper_bound", &LambStep::upper_bound,
             "The upper bound to which `r1` is clipped; negative for no limit.");
  }
  Spec infer(Specs in) const {
    if (in[2].size() != 1) require_shape(in[2], "r1", {1});
    if (in[3].size() != 1) require_shape(in[3], "r2", {1});
    return infer_update(in, info_of<LambStep>().inputs, 0, kMaster);
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    double r1 = element(in[2], 0).as<double>();
    const double r2 = element(in[3], 0).as<double>();
    if (lower_bound >= 0) r1 = std::max(r1, lower_bound);
    if (upper_bound >= 0) r1 = std::min(r1, upper_bound);
    ApplyStep rule = *this;
    if (r1 != 0 && r2 != 0) rule.lr *= r1 / r2;
    return Update(
               {in[0], in[1], {}, kMaster ? in[4] : Array(), out, true, info_of<LambStep>().inputs})
        .run(rule);
  }
};

struct GroupAdagrad : ApplyStep {
  double epsilon = 1e-5;

  static void declare(Schema<GroupAdagrad>& op) {
    describe_update(op.name("contrib.group_adagrad_update").info,
                    "Row-wise Adagrad: history += mean(g^2) over each row; w -= lr * g / "
                    "sqrt(history + epsilon).",
                    {{"history", "The accumulated mean squared gradient of each row."}});
    declare_scaling(declare_rate(op));
    op.param("epsilon", &GroupAdagrad::epsilon,
             "A small constant added under the square root, for numerical stability.");
  }
  struct Scale {
    RuleBase rule;

    template <class T>
    WIDEND_INLINE T operator()(T grad) const {
      return rule.scaled(grad);
    }
  };
  Spec infer(Specs in) const {
    const Spec &weight = in[0], &history = in[2];
    require_dtype(Types::floats, weight.dtype, "weight");
    require_rank(weight, "weight", 2, 2);
    require_same_shape(weight, "weight", in[1], "grad");
    require_dtype_for(weight, in[1], "grad");
    require_dtype_for(weight, history, "history");
    require_dense_or_row_sparse(weight, "weight");
    require_dense_or_row_sparse(history, "history");
    const index_t rows = weight.shape[0];
    if (history.shape != Shape{rows}) require_shape(history, "history", {rows, 1});
    return weight;
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Array &weight = in[0], &history = in[2];
    const index_t extent = weight.shape()[0], columns = weight.shape()[1];
    if (history.overlaps(weight) || (out && history.overlaps(out))) {
      fail(ErrorKind::value,
           "`history` changes in place, so it must not share memory with `weight` or `out`");
    }

    const SparseWriteLock writing(!history.is_dense());
    const SparseParts grad = to_row_sparse(in[1]).parts();
    const index_t count = grad.indices.size();
    const Array g = copy_of(grad.values, working_dtype(weight.dtype()));
    map<Types::floats>(Scale{*this}, g, g);
    const Array means = sum_to(g * g, {count, 1}) / max(columns, 1);
    const Array before = gather_rows(history.is_dense() ? history : to_row_sparse(history),
                                     {grad.indices, {.extent = extent}});
    const Array steps =
        g / call("sqrt", {astype(before, g.dtype()).reshaped({count, 1}) + means + epsilon});

    const auto plan = [&](const Array& array, const Array& values, const Array& into) {
      const Array rows = values.reshaped(Shape{count} + array.shape().slice(1));
      const Array change =
          Array::sparse(SType::row_sparse, array.shape(), {rows, grad.indices, {}});
      return Update({array, change, {}, {}, into, true, info_of<GroupAdagrad>().inputs});
    };
    const Update of_weight = plan(weight, steps, out), of_history = plan(history, means, history);
    const CriticalSection whole;
    of_history.run(ApplyStep{{.lr = -1}});
    return of_weight.run<ApplyStep>(*this);
  }
};

struct OfArrays {
  index_t num_arrays = 1;

  template <class Op>
  static void declare_arrays(Schema<Op>& op) {
    op.input("data", "The input arrays.").variadic().sparse();
    op.param("num_arrays", &OfArrays::num_arrays, "The number of input arrays.").required();
  }
};

struct SumsOfSquares : OfArrays {
  static void declare(Schema<SumsOfSquares>& op) {
    declare_arrays(
        op.name("multi_sum_sq").doc("Each array's sum of squares, as a float32 vector."));
  }
  Spec infer(Specs arrays) const {
    require_array_count("num_arrays", num_arrays, arrays);
    for (const Spec& array : arrays) require_dtype(Types::numbers, array.dtype, "data");
    return {{num_arrays}, DType::float32};
  }
  Array compute(Device&, Arrays arrays) const {
    ArrayList norms;
    for (const Array& array : arrays) norms.push_back(euclidean_norm(array));
    return astype(call("square", {concat(norms, 0)}), DType::float32);
  }
};

struct ResetArrays : OfArrays {
  static void declare(Schema<ResetArrays>& op) {
    declare_arrays(op.name("reset_arrays")
                       .composite()
                       .doc("Zeroes the arrays in place, and gives an empty list."));
  }
  index_t output_count() const { return 0; }
  SpecList infer(Specs arrays) const {
    require_array_count("num_arrays", num_arrays, arrays);
    return {};
  }
  ArrayList compute(Device& device, Arrays arrays) const {
    for (const Array& array : arrays) {
      if (array.is_read_only()) array.writable();
      if (is_recording() && node_of(array)) {
        fail(ErrorKind::runtime,
             "autograd is tracking one of the arrays; reset it under autograd.pause()");
      }
    }
    const CriticalSection whole;
    for (const Array& array : arrays) {
      array.is_dense() ? device.zero(array)
                       : array.set_parts(Array::zeros(array.spec(), array.context()).parts());
    }
    return {};
  }
};

struct Lars {
  double eta = 0, eps = 0, rescale_grad = 1;

  static void declare(Schema<Lars>& op) {
    op.name("multi_lars")
        .doc(
            "LARS's learning rates: lr * eta * |w| / (rescale_grad * |grad| + wd * |w| + eps), or "
            "lr if either norm is 0.");
    op.input("lrs", "Each weight's learning rate.")
        .input("weights_sum_sq", "The sum of squares of each weight.");
    op.input("grads_sum_sq", "The sum of squares of each weight's gradient.")
        .input("wds", "The weight decay of each weight.");
    op.param("eta", &Lars::eta, "The trust coefficient.").required();
    op.param("eps", &Lars::eps,
             "A small constant added to the denominator, for numerical stability.")
        .required();
    op.param("rescale_grad", &Lars::rescale_grad,
             "The factor by which the gradients are multiplied.");
  }
  Spec infer(Specs in) const {
    require_dtype(Types::floats, in[0].dtype, "lrs");
    for (index_t i = 1; i < 4; ++i)
      require_same_shape(in[0], "lrs", in[i], info_of<Lars>().inputs[i].name);
    return in[0];
  }
  struct Rate;
  void forward(Device& device, const Array& out, Arrays in) const;
};

struct Lars::Rate : Lars {
  Writer out;
  Reader lrs, weights, grads, wds;

  WIDEND_INLINE void operator()(index_t i) const {
    const double w = std::sqrt(weights.get(i)), g = std::sqrt(grads.get(i));
    out.set(
        i, lrs.get(i) * (w > 0 && g > 0 ? eta * w / (g * rescale_grad + wds.get(i) * w + eps) : 1));
  }
};

void Lars::forward(Device& device, const Array& out, Arrays in) const {
  for_each_scalar(
      device, out.size(),
      Rate{*this, Writer(out), Reader(in[0]), Reader(in[1]), Reader(in[2]), Reader(in[3])});
}

}  // namespace

WIDEND_REGISTER(LambStep<false>, LambStep<true>, GroupAdagrad, SumsOfSquares, ResetArrays, Lars);

std::function<void()> plan_accumulate(const Array& sparse, const Array& term) {
  if (sparse.stype() != SType::row_sparse || !is_float(sparse.dtype())) {
    return [sparse, sum = sparse + term] { sparse.set_parts(sum.parts()); };
  }
  const auto update = std::make_shared<Update>(
      UpdateCall{sparse, term, {}, {}, sparse, true, info_of<LambStep<false>>().inputs});
  return [update] { update->run(ApplyStep{{.lr = -1}}); };
}

}  // namespace widend
