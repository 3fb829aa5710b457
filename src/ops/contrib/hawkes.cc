// The log-likelihood of marked Hawkes processes whose kernels decay exponentially.
#include <cmath>

#include "device/transfer.h"
#include "ops/common/ids.h"
#include "ops/common/reduction.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

// A mark's memory of its events, as it was at `time`.
struct Memory {
  double level, time;
};

// What a mark's memory was at its last event, and how long ago that is.
struct Interval {
  double level, length;
};

// An item is the sequence `origin + i`, and has row i of the scratch arrays.
struct Sequences {
  Reader lda, alpha, beta, state, lags, marks, valid_length, max_time;
  index_t kinds, steps, origin;
  Memory* memories;

  // Walks through the events. `intervals` may be null; else it gets the one that each event ends.
  WIDEND_INLINE double events(index_t i, Interval* intervals) const {
    const index_t n = origin + i, length = valid_length.id(n);
    Memory* own = memories + i * kinds;
    for (index_t k = 0; k < kinds; ++k) own[k] = {state.get(n * kinds + k), 0};
    double time = 0, sum = 0;
    for (index_t j = 0; j < length; ++j) {
      allow_interrupt_after(1, j);
      const index_t k = marks.id(n * steps + j);
      time += lags.get(n * steps + j);
      const Interval since{own[k].level, time - own[k].time};
      const double level = decayed(k, since);
      sum += std::log(intensity(n, k, level)) - integral(n, k, since);
      own[k] = {level + 1, time};
      if (intervals) intervals[j] = since;
    }
    return sum;
  }
  WIDEND_INLINE Interval last_interval(index_t i, index_t k) const {
    const Memory& memory = memories[i * kinds + k];
    return {memory.level, max_time.get(origin + i) - memory.time};
  }
  WIDEND_INLINE double decayed(index_t k, Interval over) const {
    return over.level * std::exp(-beta.get(k) * over.length);
  }
  WIDEND_INLINE double faded(index_t k, Interval over) const {
    return -over.level * std::expm1(-beta.get(k) * over.length);
  }
  WIDEND_INLINE double intensity(index_t n, index_t k, double level) const {
    return lda.get(n * kinds + k) + alpha.get(k) * beta.get(k) * level;
  }
  WIDEND_INLINE double integral(index_t n, index_t k, Interval over) const {
    return lda.get(n * kinds + k) * over.length + alpha.get(k) * faded(k, over);
  }
};

struct FindBadMark : Sequences {
  index_t* positions;  // Of each sequence's first, or -1.

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t first = (origin + i) * steps, last = first + valid_length.id(origin + i);
    index_t j = first;
    for (; j < last && marks.id(j) >= 0 && marks.id(j) < kinds; ++j) allow_interrupt_after(1, j);
    positions[i] = j < last ? j : -1;
  }
};

struct HawkesForward : Sequences {
  Writer likelihood, final_state;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = origin + i;
    double sum = events(i, nullptr);
    for (index_t k = 0; k < kinds; ++k) {
      allow_interrupt_after(1, k);
      sum -= integral(n, k, last_interval(i, k));
      final_state.set(n * kinds + k, decayed(k, last_interval(i, k)));
    }
    likelihood.set(n, sum);
  }
};

// One sequence's gradients for a mark: for its parameters, and for its memory at the walk's step.
struct MarkGradients {
  static constexpr index_t kNumbers = 5;

  double alpha, beta, lda, level, time;
};

struct HawkesBackward : Sequences {
  Reader dlikelihood, dfinal_state;
  Writer dlda, dstate, dlags, dmax_time;
  Interval* intervals;
  MarkGradients* gradients;

  // Steps back over an interval, and gives the gradient for the time at its end.
  WIDEND_INLINE double step_back(index_t n, index_t k, Interval over, bool ends_in_event,
                                 MarkGradients& g) const {
    const double dy = dlikelihood.get(n), a = alpha.get(k), b = beta.get(k);
    const double level = decayed(k, over);
    const double dintensity = ends_in_event ? dy / intensity(n, k, level) : 0;
    const double dlevel = g.level + dintensity * a * b + dy * a;
    const double dlength = -dy * lda.get(n * kinds + k) - dlevel * level * b;
    const double dend = g.time + dlength;
    g.lda += dintensity - dy * over.length;
    g.alpha += dintensity * b * level - dy * faded(k, over);
    g.beta += dintensity * a * level - dlevel * level * over.length;
    g.level = dlevel * std::exp(-b * over.length) - dy * a;
    g.time = -dlength;
    return dend;
  }
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = origin + i, length = valid_length.id(n);
    MarkGradients* own = gradients + i * kinds;
    events(i, intervals + i * steps);
    double dend = 0, dtime = 0;
    for (index_t k = 0; k < kinds; ++k) {
      allow_interrupt_after(1, k);
      own[k] = {0, 0, 0, dfinal_state.get(n * kinds + k), 0};
      dend += step_back(n, k, last_interval(i, k), false, own[k]);
    }
    dmax_time.set(n, dend);
    for (index_t j = steps - 1; j >= 0; --j) {
      allow_interrupt_after(1, j);
      if (j < length) {
        const index_t k = marks.id(n * steps + j);
        dtime += step_back(n, k, intervals[i * steps + j], true, own[k]);
      }
      dlags.set(n * steps + j, dtime);
    }
    for (index_t k = 0; k < kinds; ++k) {
      dlda.set(n * kinds + k, own[k].lda);
      dstate.set(n * kinds + k, own[k].level);
    }
  }
};

struct HawkesLikelihood {
  enum Input { kLda, kAlpha, kBeta, kState, kLags, kMarks, kValidLength, kMaxTime, kInputs };

  static void declare(Schema<HawkesLikelihood>& op) {
    op.name("contrib.hawkesll")
        .doc(
            "The log-likelihood of sequences of marked events, and their states at "
            "`max_time`.\n\nEach "
            "mark is a Hawkes process of its own, with intensity lda + alpha * beta * state. Its "
            "state "
            "decays as exp(-beta * t), and rises by 1 at each of its events.");
    op.input("lda", "The background intensities, as (sequences, marks).").kept();
    op.input("alpha", "Each mark's branching ratio.").kept();
    op.input("beta", "Each mark's rate of decay.").kept();
    op.input("state", "The states at time 0, as (sequences, marks).").kept();
    op.input("lags", "Each event's time since the one before, as (sequences, steps).").kept();
    op.input("marks", "Each event's mark, as (sequences, steps).").kept();
    op.input("valid_length", "Each sequence's number of events. Later steps are ignored.").kept();
    op.input("max_time", "The time for which each sequence was observed.").kept();
  }
  index_t output_count() const { return 2; }
  SpecList infer(Specs in) const {
    require_rank(in[kLda], "lda", 2, 2);
    require_rank(in[kLags], "lags", 2, 2);
    require_dtype(Types::floats, in[kLda].dtype, "lda");
    const Shape &states = in[kLda].shape, each{states[0]}, events{states[0], in[kLags].shape[1]};
    const Shape shapes[] = {states, {states[1]}, {states[1]}, states, events, events, each, each};
    for (index_t i = kAlpha; i < kInputs; ++i) {
      require_shape(in[i], info_of<HawkesLikelihood>().inputs[i].name, shapes[i]);
    }
    return {{each, in[kLda].dtype}, {states, in[kLda].dtype}};
  }

  // Calls body(sequences, their number, the bytes that each moves) on a few at a time.
  static void in_groups(Arrays in, FunctionRef<void(const Sequences&, index_t, index_t)> body) {
    const index_t kinds = in[kLda].shape()[1], steps = in[kLags].shape()[1];
    const index_t each = checked_add(checked_add(kinds, steps), 1);
    in_batches(in[kLda].shape()[0], each, [&](index_t first, index_t last) {
      const Array memories = scratch(in, {last - first, kinds, 2});
      body({Reader(in[kLda]), Reader(in[kAlpha]), Reader(in[kBeta]), Reader(in[kState]),
            Reader(in[kLags]), Reader(in[kMarks]), Reader(in[kValidLength]), Reader(in[kMaxTime]),
            kinds, steps, first, memories.writable<Memory>()},
           last - first, checked_mul(256, each));
    });
  }
  static Array scratch(Arrays in, const Shape& shape, DType dtype = DType::float64) {
    return Array::uninitialized(shape, dtype, in[0].context());
  }

  void check_values(Arrays in) const {
    Device& device = device_of(in[0]);
    check_range(in[kValidLength], 0, in[kLags].shape()[1], "valid_length");
    in_groups(in, [&](const Sequences& group, index_t count, index_t bytes) {
      const Array positions = scratch(in, {count}, DType::int64);
      for_each_scalar(device, count, FindBadMark{group, positions.writable<index_t>()}, bytes);
      if (const auto row = device.find_outside(positions, -1, -1)) {
        const auto at = element(positions, *row).as<index_t>();
        fail(ErrorKind::index, "marks[", at / group.steps, ", ", at % group.steps, "] is ",
             element(in[kMarks], at), ", but `lda` has ", group.kinds, " marks");
      }
    });
    if (in[kLda].shape()[1] - 1 > largest_exact(in[kMarks].dtype()) &&
        is_float(in[kMarks].dtype())) {
      fail(ErrorKind::type, "`marks` is ", in[kMarks].dtype(), ", which cannot number ",
           in[kLda].shape()[1], " marks exactly; use an integer dtype");
    }
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Array likelihood = empty_like(in[kLda], specs[0].shape);
    const Array state = empty_like(in[kLda], specs[1].shape);
    in_groups(in, [&](const Sequences& group, index_t count, index_t bytes) {
      for_each_scalar(device, count, HawkesForward{group, Writer(likelihood), Writer(state)},
                      bytes);
    });
    return {likelihood, state};
  }
  Gradients gradient(const Backward& b) const {
    ArrayList in, d;
    for (index_t i = 0; i < kInputs; ++i) {
      in.push_back(b.input(i));
      d.push_back(i == kMarks || i == kValidLength ? Array() : empty_like(in[i], in[i].shape()));
    }
    Device& device = device_of(in[0]);
    const Shape each{1, in[kAlpha].size(), MarkGradients::kNumbers};
    Array total = eager_zeros(each, DType::float64, in[0].context());
    in_groups(in, [&](const Sequences& group, index_t count, index_t bytes) {
      const Array intervals = scratch(in, {count, group.steps, 2});
      const Array gradients = scratch(in, Shape{count} + each.slice(1));
      for_each_scalar(
          device, count,
          HawkesBackward{group, Reader(b.dys[0]), Reader(b.dys[1]), Writer(d[kLda]),
                         Writer(d[kState]), Writer(d[kLags]), Writer(d[kMaxTime]),
                         intervals.writable<Interval>(), gradients.writable<MarkGradients>()},
          bytes);
      total = total + sum_to(gradients, each);
    });
    const Array sums = move_axis(total, 2, 0);
    device.convert(d[kAlpha], sums.rows(0, 1));
    device.convert(d[kBeta], sums.rows(1, 2));
    return {d.begin(), d.end()};
  }
};

}  // namespace

WIDEND_REGISTER(HawkesLikelihood);

}  // namespace widend
