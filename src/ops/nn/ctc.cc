// Connectionist temporal classification (Graves et al., 2006), with logarithms in float64.
#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/ops.h"
#include "ops/math/real_math.h"
#include "ops/nn/for_each_position.h"
#include "ops/nn/lines.h"

namespace widend {
namespace {

constexpr double kLogZero = -math::kInfinity;

// It has no branch, so loops over states vectorise.
WIDEND_INLINE double log_add(double a, double b, double c = kLogZero) {
  const double high = a > b ? a : b, low = a > b ? b : a;
  const double top = c > high ? c : high, other = c > high ? high : c;
  const double sum = top + math::log1p(math::exp(low - top) + math::exp(other - top));
  return top == kLogZero ? a + b + c : sum;
}

// A path moves through states: the sample's labels, with a blank before, between and after them.
struct Sample {
  const index_t* labels;
  index_t steps, states, blank;

  WIDEND_INLINE index_t symbol(index_t state) const {
    return state % 2 ? labels[state / 2] : blank;
  }
  // 0 where a path may come to a state from two before it, and else kLogZero.
  WIDEND_INLINE void list_jumps(double* jumps) const {
    for (index_t state = 0; state < states; ++state) {
      const bool may = state % 2 && state > 1 && labels[state / 2] != labels[state / 2 - 1];
      jumps[state] = may ? 0 : kLogZero;
    }
  }
};

struct Batch {
  Reader scores, step_counts, label_counts;
  const double* log_sums;
  const index_t* labels;
  index_t steps, samples, classes, width, blank, padding;

  WIDEND_INLINE Sample sample(index_t n) const {
    index_t count = label_counts ? label_counts.id(n) : 0;
    while (!label_counts && count < width && labels[n * width + count] != padding) ++count;
    return {labels + n * width, step_counts ? step_counts.id(n) : steps, 2 * count + 1, blank};
  }
  WIDEND_INLINE double log_p(index_t n, index_t t, index_t symbol) const {
    const index_t line = t * samples + n;
    return scores.get(line * classes + symbol) - log_sums[2 * line] - log_sums[2 * line + 1];
  }
  // The log probability of all paths. Row t % rows of `alpha` gets that of each state at step t.
  WIDEND_INLINE double forward(index_t n, const Sample& s, double* jumps, double* alpha,
                               index_t rows) const {
    s.list_jumps(jumps);
    if (s.steps == 0) return s.states == 1 ? 0 : kLogZero;
    for (index_t t = 0; t < s.steps; ++t) {
      allow_interrupt_after(s.states, t);
      const double* before = alpha + (t + rows - 1) % rows * s.states;
      double* now = alpha + t % rows * s.states;
      if (t == 0) {
        for (index_t state = 0; state < s.states; ++state) now[state] = state < 2 ? 0 : kLogZero;
      } else {
        now[0] = before[0];
        if (s.states > 1) now[1] = log_add(before[1], before[0]);
        WIDEND_INDEPENDENT_ITERATIONS
        for (index_t state = 2; state < s.states; ++state)
          now[state] = log_add(before[state], before[state - 1], before[state - 2] + jumps[state]);
      }
      for (index_t state = 0; state < s.states; ++state) now[state] += log_p(n, t, s.symbol(state));
    }
    const double* last = alpha + (s.steps - 1) % rows * s.states;
    return log_add(last[s.states - 1], s.states > 1 ? last[s.states - 2] : kLogZero);
  }
};

// Writes the first bad label of each sample, or 0.
struct FindBadLabel : Batch {
  index_t* bad_labels;

  WIDEND_INLINE void operator()(index_t n) const {
    const Sample s = sample(n);
    bad_labels[n] = 0;
    for (index_t i = s.states / 2 - 1; i >= 0; --i) {
      if (s.labels[i] < 0 || s.labels[i] >= classes || s.labels[i] == blank)
        bad_labels[n] = n * width + i + 1;
    }
  }
};

// Item i is sample first + i, and has `room` numbers of scratch.
struct Work : Batch {
  index_t first, room;
  double* scratch;
};

struct Loss : Work {
  Writer out;

  WIDEND_INLINE void operator()(index_t i) const {
    const Sample s = sample(first + i);
    double* jumps = scratch + i * room;
    const double total = forward(first + i, s, jumps, jumps + s.states, 2);
    out.set(first + i, -total);
  }
};

// The gradient is each symbol's probability, less the share of the paths that give it at that step.
struct LossBackward : Work {
  Reader dy;
  Writer dx;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = first + i;
    const Sample s = sample(n);
    double *derivatives = scratch + i * room, *beta = derivatives + classes,
           *jumps = beta + s.states, *alpha = jumps + s.states;
    const double total = forward(n, s, jumps, alpha, max(s.steps, 2)), scale = dy.get(n);
    for (index_t state = 0; state < s.states; ++state)
      beta[state] = state + 2 >= s.states ? 0 : kLogZero;
    for (index_t t = steps - 1; t >= 0; --t) {
      allow_interrupt_after(s.states + classes, t);
      const bool counts = t < s.steps && total != kLogZero;
      if (counts) step_back(n, t, s, total, derivatives, beta, jumps, alpha + t * s.states);
      for (index_t c = 0; c < classes; ++c)
        dx.set((t * samples + n) * classes + c, counts ? scale * derivatives[c] : 0);
    }
  }
  // `shares` starts as that step's row of alpha.
  WIDEND_INLINE void step_back(index_t n, index_t t, const Sample& s, double total,
                               double* derivatives, double* beta, const double* jumps,
                               double* shares) const {
    for (index_t c = 0; c < classes; ++c) derivatives[c] = log_p(n, t, c);
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t state = 0; state < s.states; ++state)
      shares[state] = math::exp(shares[state] + beta[state] - total);
    for (index_t state = 0; state < s.states; ++state) beta[state] += derivatives[s.symbol(state)];
    for (index_t c = 0; c < classes; ++c) derivatives[c] = math::exp(derivatives[c]);
    for (index_t state = 0; state < s.states; ++state)
      derivatives[s.symbol(state)] -= shares[state];
    const index_t last = s.states - 1;
    for (index_t state = 0; state + 1 < last; ++state)
      beta[state] = log_add(beta[state], beta[state + 1], beta[state + 2] + jumps[state + 2]);
    if (last > 0) beta[last - 1] = log_add(beta[last - 1], beta[last]);
  }
};

struct CtcLoss {
  bool use_data_lengths = false, use_label_lengths = false;
  enum class Blank { first, last } blank_label = Blank::first;

  static void declare(Schema<CtcLoss>& op) {
    op.name("CTCLoss", "ctc_loss", "contrib.CTCLoss", "contrib.ctc_loss");
    op.doc(
        "Each sample's connectionist temporal classification loss. A sample with too few steps for "
        "its labels gives infinity, and a gradient of 0.");
    op.input("data", "The logits, of shape (steps, batch, classes).").kept();
    op.input("label",
             "The target classes, with a row for each sample. Without `label_lengths`, the first "
             "padding value ends a row.")
        .own_dtype()
        .kept();
    op.input("data_lengths", "Each sample's number of steps.").own_dtype().kept().optional();
    op.input("label_lengths", "Each sample's number of labels.").own_dtype().kept().optional();
    op.param("use_data_lengths", &CtcLoss::use_data_lengths, "Whether `data_lengths` is given.");
    op.param("use_label_lengths", &CtcLoss::use_label_lengths, "Whether `label_lengths` is given.");
    op.param("blank_label", &CtcLoss::blank_label,
             "Which class is the blank. The padding is 0 with 'first', and -1 with 'last'.",
             {"first", "last"});
  }
  bool takes(index_t input) const { return input == 2 ? use_data_lengths : use_label_lengths; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    for (PartialSpec& lengths : in.subspan(2)) lengths.fill_shape(Shape{in[0].extent(1)});
  }
  Spec infer(Specs in) const {
    require_dtype(Types::floats, in[0].dtype, "data");
    require_rank(in[0], "data", 3, 3);
    require_rank(in[1], "label", 2, 2);
    const Shape& shape = in[0].shape;
    require_at_least(1, shape[2], "data.shape[2]");
    require_shape(in[1], "label", {shape[1], in[1].shape[1]});
    if (std::ssize(in) != 2 + use_data_lengths + use_label_lengths) {
      fail(ErrorKind::type,
           "`data_lengths` and `label_lengths` must each be given with its use_ flag, and only "
           "then");
    }
    for (index_t i = 2; i < std::ssize(in); ++i) {
      const bool of_data = use_data_lengths && i == 2;
      require_shape(in[i], of_data ? "data_lengths" : "label_lengths", {shape[1]});
    }
    return {{shape[1]}, in[0].dtype};
  }

  // `labels` are the second input's, as int64.
  Batch batch_of(Arrays in, const Array& labels, const double* log_sums) const {
    const Shape& shape = in[0].shape();
    const bool first = blank_label == Blank::first;
    return {Reader(in[0]),
            use_data_lengths ? Reader(in[2]) : Reader(),
            use_label_lengths ? Reader(in.back()) : Reader(),
            log_sums,
            labels.data<index_t>(),
            shape[0],
            shape[1],
            shape[2],
            labels.shape()[1],
            first ? 0 : shape[2] - 1,
            first ? 0 : -1};
  }
  void check_values(Arrays in) const {
    const Shape& shape = in[0].shape();
    if (use_data_lengths) check_range(in[2], 0, shape[0], "data_lengths");
    if (use_label_lengths) check_range(in.back(), 0, in[1].shape()[1], "label_lengths");
    if (shape[1] == 0) return;
    const Array labels = astype(in[1], DType::int64), bad_labels = empty_like(labels, {shape[1]});
    const Batch batch = batch_of(in, labels, nullptr);
    for_each_scalar(device_of(labels), shape[1],
                    FindBadLabel{batch, bad_labels.writable<index_t>()}, 16 * batch.width + 16);
    if (const index_t bad = value_range(bad_labels).second.as<index_t>() - 1; bad >= 0) {
      fail(ErrorKind::index, "label[", bad / batch.width, ", ", bad % batch.width, "] is ",
           element(labels, bad), ", but there are ", shape[2], " classes, and ", batch.blank,
           " is the blank");
    }
  }

  // Runs job(work) on the samples, a few at a time.
  template <class MakeJob>
  void run(Arrays in, bool backward, const MakeJob& job) const {
    const Shape& shape = in[0].shape();
    if (shape[1] == 0) return;
    Device& device = device_of(in[0]);
    const Array labels = astype(in[1], DType::int64),
                log_sums = log_sum_exp(in[0], Lines::from(shape, 2));
    const Batch batch = batch_of(in, labels, log_sums.data<double>());
    const index_t states = 2 * batch.width + 1;
    const index_t room =
        backward ? checked_add(checked_mul(states, max(shape[0], 2) + 2), shape[2]) : 3 * states;
    in_batches(shape[1], room, [&](index_t from, index_t to) {
      const Array scratch = empty_like(log_sums, {to - from, room});
      for_each(device, to - from, job(Work{batch, from, room, scratch.writable<double>()}),
               64 * (shape[0] * states + room));
    });
  }
  void forward(Device&, const Array& out, Arrays in) const {
    run(in, false, [&](const Work& work) { return Loss{work, Writer(out)}; });
  }
  Gradients gradient(const Backward& b) const {
    ArrayList in;
    for (index_t i = 0; i < b.inputs(); ++i) in.push_back(b.input(i));
    const Array dx = empty_like(in[0], in[0].shape());
    run(in, true, [&](const Work& work) { return LossBackward{work, Reader(b.dy), Writer(dx)}; });
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(CtcLoss);

}  // namespace widend
