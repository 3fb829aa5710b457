// Batches of sequences that have lengths of their own.
#include "ops/common/addresses.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"

namespace widend {
namespace {

// The first two axes count steps and samples, in either order. A row is all the other axes.
struct Steps {
  Reader lengths;
  index_t steps, samples;
  bool steps_first;

  WIDEND_INLINE index_t length(index_t sample) const {
    return lengths ? lengths.id(sample) : steps;
  }
  WIDEND_INLINE index_t row(index_t step, index_t sample) const {
    return steps_first ? step * samples + sample : sample * steps + step;
  }
  WIDEND_INLINE index_t step_of(index_t row) const {
    return steps_first ? row / samples : row % steps;
  }
  WIDEND_INLINE index_t sample_of(index_t row) const {
    return steps_first ? row % samples : row / steps;
  }
};

struct Sequences {
  bool use_sequence_length = false;
  index_t axis = 0;

  template <class Op>
  static Schema<Op>& describe(Schema<Op>& op, const char* doc) {
    op.doc(doc).linear().input("data",
                               "The sequences, with steps and samples along the first two axes.");
    op.input("sequence_length", "The length of each sequence; by default all have full length.")
        .own_dtype()
        .kept()
        .optional();
    return op.param("use_sequence_length", &Sequences::use_sequence_length,
                    "Whether `sequence_length` is given.");
  }
  template <class Op>
  static void declare_axis(Schema<Op>& op) {
    op.param("axis", &Sequences::axis, "The time axis: 0 or 1.");
  }
  bool takes(index_t) const { return use_sequence_length; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    if (use_sequence_length) in[1].fill_shape(Shape{in[0].extent(axis == 0)});
  }
  void check(Specs in, index_t shortest) const {
    require_rank(in[0], "data", 2);
    if (axis != 0 && axis != 1) fail(ErrorKind::value, "`axis` must be 0 or 1, not ", axis);
    const Shape& shape = in[0].shape;
    require_at_least(shortest, shape[axis], "data.shape[axis]");
    if (const Spec* lengths = optional_input(in, 1, use_sequence_length, "sequence_length",
                                             "use_sequence_length=True")) {
      require_shape(*lengths, "sequence_length", {shape[1 - axis]});
    }
  }
  void check_lengths(Arrays in, index_t shortest, index_t longest) const {
    if (use_sequence_length) check_range(in[1], shortest, longest, "sequence_length");
  }
  Steps steps(const Shape& shape, const Array& lengths) const {
    return {use_sequence_length ? Reader(lengths) : Reader(), shape[axis], shape[1 - axis],
            axis == 0};
  }
  ArrayList with_lengths(const Backward& b) const {
    return use_sequence_length ? ArrayList{b.dy, b.input(1)} : ArrayList{b.dy};
  }
};

struct LastRow : Steps {
  WIDEND_INLINE index_t operator()(index_t sample) const { return row(length(sample) - 1, sample); }
};

struct SequenceLast : Sequences {
  static void declare(Schema<SequenceLast>& op) {
    declare_axis(describe(op.name("SequenceLast"), "Each sequence's last step."));
  }
  Spec infer(Specs in) const {
    check(in, 1);
    return {Shape{in[0].shape[1 - axis]} + in[0].shape.slice(2), in[0].dtype};
  }
  void check_values(Arrays in) const { check_lengths(in, 1, in[0].shape()[axis]); }
  void forward(Device&, const Array& out, Arrays in) const {
    gather_at(out, in[0], LastRow{steps(in[0].shape(), in.back())}, in[0].shape().slice(2).size());
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const ArrayList in = with_lengths(b);
    return {
        gathered_gradient(shape, b.dy, LastRow{steps(shape, in.back())}, shape.slice(2).size())};
  }
};

struct MirroredRow : Steps {
  WIDEND_INLINE index_t operator()(index_t own) const {
    const index_t sample = sample_of(own), step = length(sample) - 1 - step_of(own);
    return step >= 0 ? row(step, sample) : own;
  }
};

struct SequenceReverse : Sequences {
  static void declare(Schema<SequenceReverse>& op) {
    declare_axis(describe(op.name("SequenceReverse"),
                          "Reverses each sequence. Steps past its end stay where they are."));
  }
  Spec infer(Specs in) const {
    check(in, 0);
    return in[0];
  }
  void check_values(Arrays in) const { check_lengths(in, 0, in[0].shape()[axis]); }
  void forward(Device&, const Array& out, Arrays in) const {
    gather_at(out, in[0], MirroredRow{steps(out.shape(), in.back())}, out.shape().slice(2).size());
  }
  Gradients gradient(const Backward& b) const { return {call(*this, with_lengths(b))}; }
};

template <class Bits>
struct FillPastEnds : Steps {
  Bits* out;
  const Bits* value;
  index_t width, run, runs;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t own = i / runs, first = i % runs * run;
    if (step_of(own) < length(sample_of(own))) return;
    const Bits bits = *value;
    Bits* to = out + own * width + first;
    for (index_t k = 0, count = min(run, width - first); k < count; ++k) to[k] = bits;
  }
};

struct SequenceMask : Sequences {
  Scalar value = 0;

  static void declare(Schema<SequenceMask>& op) {
    describe(op.name("SequenceMask"),
             "A copy in which the steps past each sequence's end are set to `value`.");
    declare_axis(
        op.param("value", &SequenceMask::value, "The value written past each sequence's end."));
  }
  Spec infer(Specs in) const {
    check(in, 0);
    require_fill_value(in[0].dtype, value);
    return in[0];
  }
  void check_values(Arrays in) const { check_lengths(in, 0, INT64_MAX); }
  void forward(Device& device, const Array& out, Arrays in) const {
    const Array filler = number_like(out, value);
    device.convert(out, in[0]);
    const index_t width = out.shape().slice(2).size(), run = run_length(device),
                  runs = ceil_div(width, run);
    with_bits(out.dtype(), [&]<class Bits>() {
      const FillPastEnds<Bits> fill{steps(out.shape(), in.back()),
                                    out.writable<Bits>(),
                                    filler.data<Bits>(),
                                    width,
                                    run,
                                    runs};
      for_each_scalar(device, out.shape().slice(0, 2).size() * runs, fill,
                      4 * min(width, run) + 64);
    });
  }
  Gradients gradient(const Backward& b) const {
    return {call(SequenceMask{*this, 0}, with_lengths(b))};
  }
};

}  // namespace

WIDEND_REGISTER(SequenceLast, SequenceReverse, SequenceMask);

}  // namespace widend
