// Recurrent layers. Each step is a matrix product and one pass over the gates, both on the tape.
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/math/real_math.h"

namespace widend {
namespace {

// A row of `from_input` and of `from_state` has each gate's terms in turn, without `bias`, which
// belongs to the latter. `before` is the LSTM's cell, or the GRU's state.
template <class T>
struct Cell {
  const T *from_input, *from_state, *bias, *before;
  index_t size;
  T low, high;
  bool clips_nan;
};

template <class T>
struct Lstm {
  static constexpr index_t kGates = 4;

  T in, forget, fresh, out, before, cell, squashed;
  bool clipped;

  WIDEND_INLINE Lstm(const Cell<T>& c, index_t n, index_t j) : before(c.before[n * c.size + j]) {
    const auto gate = [&](index_t g) {
      const index_t at = (n * kGates + g) * c.size + j;
      return c.from_input[at] + (c.from_state[at] + c.bias[g * c.size + j]);
    };
    in = math::sigmoid(gate(0));
    forget = math::sigmoid(gate(1));
    fresh = math::tanh(gate(2));
    out = math::sigmoid(gate(3));
    const T free = forget * before + in * fresh;
    const T raised = ((free < c.low) | (c.clips_nan & (free != free))) ? c.low : free;
    cell = raised > c.high ? c.high : raised;
    clipped = (cell != free) & (cell == cell);
    squashed = math::tanh(cell);
  }
};

template <class T>
struct Gru {
  static constexpr index_t kGates = 3;

  T reset, keep, recalled, fresh, before;

  WIDEND_INLINE Gru(const Cell<T>& c, index_t n, index_t j) : before(c.before[n * c.size + j]) {
    const auto input = [&](index_t g) { return c.from_input[(n * kGates + g) * c.size + j]; };
    const auto state = [&](index_t g) {
      return c.from_state[(n * kGates + g) * c.size + j] + c.bias[g * c.size + j];
    };
    reset = math::sigmoid(input(0) + state(0));
    keep = math::sigmoid(input(1) + state(1));
    recalled = state(2);
    fresh = math::tanh(input(2) + reset * recalled);
  }
};

template <class T, bool kLstm>
struct CellForward {
  Cell<T> c;
  T *state, *cell;

  WIDEND_INLINE void operator()(index_t n, index_t j) const {
    const index_t i = n * c.size + j;
    if constexpr (kLstm) {
      const Lstm<T> g(c, n, j);
      state[i] = g.out * g.squashed;
      cell[i] = g.cell;
    } else {
      const Gru<T> g(c, n, j);
      state[i] = (1 - g.keep) * g.fresh + g.keep * g.before;
    }
  }
};

template <class T, bool kLstm>
struct CellBackward {
  Cell<T> c;
  const T *dstate, *dcell;
  T *dinput, *dfrom_state, *dbefore;

  WIDEND_INLINE void operator()(index_t n, index_t j) const {
    const index_t i = n * c.size + j, at = n * (kLstm ? 4 : 3) * c.size + j;
    if constexpr (kLstm) {
      const Lstm<T> g(c, n, j);
      const T total = dcell[i] + dstate[i] * g.out * (1 - g.squashed * g.squashed),
              d = g.clipped ? 0 : total;
      dinput[at] = d * g.fresh * g.in * (1 - g.in);
      dinput[at + c.size] = d * g.before * g.forget * (1 - g.forget);
      dinput[at + 2 * c.size] = d * g.in * (1 - g.fresh * g.fresh);
      dinput[at + 3 * c.size] = dstate[i] * g.squashed * g.out * (1 - g.out);
      dbefore[i] = d * g.forget;
    } else {
      const Gru<T> g(c, n, j);
      const T dy = dstate[i], d = dy * (1 - g.keep) * (1 - g.fresh * g.fresh);
      dinput[at] = dfrom_state[at] = d * g.recalled * g.reset * (1 - g.reset);
      dinput[at + c.size] = dfrom_state[at + c.size] =
          dy * (g.before - g.fresh) * g.keep * (1 - g.keep);
      dinput[at + 2 * c.size] = d;
      dfrom_state[at + 2 * c.size] = d * g.reset;
      dbefore[i] = dy * g.keep;
    }
  }
};

// One step of an LSTM or a GRU, in float32 or float64. Its gradient computes the gates again.
template <bool kLstm>
struct GatedStep {
  double low = -math::kInfinity, high = math::kInfinity;
  bool clips_nan = false;

  static void declare(Schema<GatedStep>& op) {
    op.name("_RNN");
    for (const char* name : {"data", "state", "parameters", "state"}) op.input(name, "").kept();
  }
  template <class T>
  Cell<T> cell(Arrays in) const {
    return {in[0].data<T>(),  in[1].data<T>(), in[2].data<T>(), in[3].data<T>(),
            in[3].shape()[1], T(low),          T(high),         clips_nan};
  }
  SpecList infer(Specs in) const { return SpecList(1 + kLstm, in[3]); }
  ArrayList compute(Device& device, Arrays in) const {
    const Shape& shape = in[3].shape();
    ArrayList results{empty_like(in[3], shape)};
    if (kLstm) results.push_back(empty_like(in[3], shape));
    with_real(in[0].dtype(), [&]<class T>() {
      for_each_in_rows(device, shape[0], shape[1],
                       CellForward<T, kLstm>{cell<T>(in), results[0].writable<T>(),
                                             results.back().writable<T>()});
    });
    return results;
  }
  Gradients gradient(const Backward& b) const {
    const Array in[] = {b.input(0), b.input(1), b.input(2), b.input(3)};
    const Array dinput = empty_like(in[0], in[0].shape()),
                dbefore = empty_like(in[3], in[3].shape());
    const Array dfrom_state = kLstm ? dinput : empty_like(dinput, dinput.shape());
    with_real(in[0].dtype(), [&]<class T>() {
      const CellBackward<T, kLstm> job{cell<T>(in),
                                       b.dy.data<T>(),
                                       b.dys.back().data<T>(),
                                       dinput.writable<T>(),
                                       dfrom_state.writable<T>(),
                                       dbefore.writable<T>()};
      for_each_in_rows(device_of(dinput), dbefore.shape()[0], dbefore.shape()[1], job);
    });
    return {dinput, dfrom_state, sum_to(dfrom_state, in[2].shape()), dbefore};
  }
};

// Makes several arrays the results of one call. A backward pass through the output then frees the
// last states too, so a loop can carry them into its next batch.
struct JointResults {
  static void declare(Schema<JointResults>& op) { op.name("_RNN").input("data", "").variadic(); }
  SpecList infer(Specs in) const {
    SpecList specs;
    for (const Spec& spec : in) specs.push_back(spec);
    return specs;
  }
  ArrayList compute(Device&, Arrays in) const {
    ArrayList results;
    for (const Array& array : in) results.push_back(array.detached());
    return results;
  }
  Gradients gradient(const Backward& b) const {
    Gradients gradients(b.inputs());
    for (index_t i = 0; i < b.inputs(); ++i) gradients[i] = b.dys[i];
    return gradients;
  }
};

// Takes consecutive pieces of the packed parameters.
struct Unpacker {
  const Array& parameters;
  index_t offset;

  Array next(const Shape& shape) {
    return flat_view(parameters, std::exchange(offset, offset + shape.size()), shape);
  }
};

Array step_of(const Array& array, index_t step) {
  const Shape shape = array.shape().slice(1);
  return flat_view(array, step * shape.size(), shape);
}

struct Rnn {
  index_t state_size = 0, num_layers = 0;
  bool bidirectional = false, state_outputs = false, lstm_state_clip_nan = false,
       use_sequence_length = false;
  enum class Mode { rnn_relu, rnn_tanh, lstm, gru } mode = Mode::lstm;
  double p = 0;
  std::optional<index_t> projection_size;
  std::optional<double> lstm_state_clip_min, lstm_state_clip_max;

  static void declare(Schema<Rnn>& op) {
    op.name("RNN").composite().doc(
        "Stacked recurrent layers, which give the last layer's state at each step.\n\n"
        "`parameters` has each layer's and direction's weights in turn: for the input, for the "
        "state, and for any projection. "
        "Then come each one's two biases. An LSTM's gates are in the order input, forget, cell, "
        "output, and a GRU's reset, update, new.");
    op.input("data", "The input sequences, of shape (steps, batch, features).")
        .input("parameters", "All weights and biases, as one vector.");
    op.input("state", "The initial hidden states, of shape (layers * directions, batch, size).");
    op.input("state_cell", "The initial cell states, for mode='lstm'.").optional();
    op.input("sequence_length", "The length of each sequence. Outputs past its end are zeros.")
        .own_dtype()
        .optional();
    op.param("state_size", &Rnn::state_size, "The number of hidden units.").required();
    op.param("num_layers", &Rnn::num_layers, "The number of layers.").required();
    op.param("bidirectional", &Rnn::bidirectional,
             "Also run each layer backwards in time, and concatenate the two outputs.");
    op.param("mode", &Rnn::mode, "The kind of cell.", {"rnn_relu", "rnn_tanh", "lstm", "gru"})
        .required();
    op.param("p", &Rnn::p, "The dropout probability between layers, in training mode.");
    op.param("state_outputs", &Rnn::state_outputs,
             "Also return the final hidden states, and an LSTM's final cell states.");
    op.param("projection_size", &Rnn::projection_size,
             "The size to which an LSTM's state is projected at each step.");
    op.param("lstm_state_clip_min", &Rnn::lstm_state_clip_min,
             "The lower bound to which an LSTM's cell state is clipped.");
    op.param("lstm_state_clip_max", &Rnn::lstm_state_clip_max,
             "The upper bound to which an LSTM's cell state is clipped.");
    op.param("lstm_state_clip_nan", &Rnn::lstm_state_clip_nan,
             "Replace NaN in the cell state with `lstm_state_clip_min`.");
    op.param("use_sequence_length", &Rnn::use_sequence_length,
             "Whether `sequence_length` is given.");
  }
  bool is_lstm() const { return mode == Mode::lstm; }
  index_t directions() const { return 1 + bidirectional; }
  index_t gate_rows() const {
    return checked_mul(is_lstm() ? 4 : mode == Mode::gru ? 3 : 1, state_size);
  }
  index_t output_size() const { return projection_size.value_or(state_size); }

  index_t weight_count(index_t input_size) const {
    const index_t later = Shape{num_layers - 1, directions(), output_size()}.size();
    const index_t columns =
        checked_add(checked_add(input_size, later), checked_mul(num_layers, output_size()));
    const index_t projections = Shape{num_layers, projection_size.value_or(0), state_size}.size();
    return checked_mul(directions(), checked_add(checked_mul(gate_rows(), columns), projections));
  }
  bool takes(index_t input) const { return input == 3 ? is_lstm() : use_sequence_length; }
  index_t output_count() const { return state_outputs ? 2 + is_lstm() : 1; }
  index_t cells() const { return checked_mul(num_layers, directions()); }
  index_t parameter_count(index_t input_size) const {
    return checked_add(weight_count(input_size), Shape{cells(), 2, gate_rows()}.size());
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    in[0].fill_shape(Shape::filled(3, kUnknownExtent));
    const index_t steps = in[0].extent(0), samples = in[0].extent(1), features = in[0].extent(2);
    if (features >= 0) in[1].fill_shape(Shape{parameter_count(features)});
    out[0].fill_shape(Shape{steps, samples, checked_mul(directions(), output_size())});
    for (index_t i = 2; i < 3 + is_lstm(); ++i) {
      in[i].fill_shape(Shape{cells(), samples, i == 2 ? output_size() : state_size});
      in[0].fill_extent(1, in[i].extent(1));
    }
    if (use_sequence_length) in.back().fill_shape(Shape{samples});
  }
  SpecList infer(Specs in) const {
    if (std::ssize(in) != 3 + is_lstm() + use_sequence_length) {
      fail(ErrorKind::type,
           "`state_cell` must be given with mode='lstm', and `sequence_length` with "
           "use_sequence_length=True, and only then");
    }
    require_dtype(Types::floats, in[0].dtype, "data");
    require_rank(in[0], "data", 3, 3);
    require_at_least(1, state_size, "state_size");
    require_at_least(1, num_layers, "num_layers");
    require_at_least(1, output_size(), "projection_size");
    if (!(p >= 0 && p <= 1)) fail(ErrorKind::value, "`p` must be from 0 to 1, not ", p);
    if (!is_lstm() && (projection_size || lstm_state_clip_min || lstm_state_clip_max)) {
      fail(ErrorKind::value, "`projection_size` and the clipping of cell states need mode='lstm'");
    }
    const Shape& shape = in[0].shape;
    const Shape wanted[] = {{parameter_count(shape[2])},
                            {cells(), shape[1], output_size()},
                            {cells(), shape[1], state_size}};
    for (index_t i = 1; i < 3 + is_lstm(); ++i) {
      require_same_dtype(in[0], "data", in[i], info_of<Rnn>().inputs[i].name);
      require_shape(in[i], info_of<Rnn>().inputs[i].name, wanted[i - 1]);
    }
    if (use_sequence_length) require_shape(in.back(), "sequence_length", {shape[1]});
    SpecList results{{{shape[0], shape[1], directions() * output_size()}, in[0].dtype}};
    for (index_t k = 0; state_outputs && k < 1 + is_lstm(); ++k) results.push_back(in[2 + k]);
    return results;
  }
  void check_values(Arrays in) const {
    if (use_sequence_length) check_range(in.back(), 0, in[0].shape()[0], "sequence_length");
  }

  // The new state, and an LSTM's cell.
  ArrayList advance(const Array& from_input, const Array& from_state, const Array& bias,
                    const ArrayList& states) const {
    if (mode == Mode::gru)
      return call_many(GatedStep<false>(), {from_input, from_state, bias, states[0]});
    if (!is_lstm())
      return {call(mode == Mode::rnn_relu ? "relu" : "tanh", {from_input + (from_state + bias)})};
    const GatedStep<true> step{lstm_state_clip_min.value_or(-math::kInfinity),
                               lstm_state_clip_max.value_or(math::kInfinity),
                               lstm_state_clip_nan && lstm_state_clip_min};
    return call_many(step, {from_input, from_state, bias, states[1]});
  }

  // One layer in one direction. `states` go from the first to the last, in the working dtype.
  Array run(const Array& x, Unpacker& weights, Unpacker& biases, ArrayList& states,
            const Array& lengths, bool backwards) const {
    const index_t steps = x.shape()[0], samples = x.shape()[1];
    const auto wide = [&](const Array& array) { return astype(array, working_dtype(x.dtype())); };
    const Array of_input = weights.next({gate_rows(), x.shape()[2]});
    const Array from_input = linear(x, of_input, biases.next({gate_rows()}));
    // Transposed once here, it is faster in each step's product.
    const Array of_state = move_axis(wide(weights.next({gate_rows(), output_size()})), 0, 1);
    const Array bias = wide(biases.next({gate_rows()}));
    const Array projection =
        projection_size ? wide(weights.next({output_size(), state_size})) : Array();
    ArrayList results(steps);
    for (index_t i = 0; i < steps; ++i) {
      const index_t t = backwards ? steps - 1 - i : i;
      ArrayList next =
          advance(wide(step_of(from_input, t)), dot(states[0], of_state), bias, states);
      if (projection) next[0] = dot(next[0], projection, false, true);
      results[t] = next[0];
      if (lengths) {
        const Array goes_on =
            call("broadcast_greater", {lengths, scalar_operand(lengths, t, Promotion::comparison)});
        results[t] = call("where", {goes_on, next[0], zeros_like(next[0], next[0].shape())});
        for (std::size_t k = 0; k < next.size(); ++k)
          next[k] = call("where", {goes_on, next[k], states[k]});
      }
      results[t] = astype(results[t], x.dtype());
      states = next;
      allow_interrupt();
    }
    const Shape shape{steps, samples, output_size()};
    return steps > 0 ? reshape(concat(results, 0), shape) : flat_view(from_input, 0, shape);
  }

  ArrayList compute(Device&, Arrays in) const {
    const Array lengths =
        use_sequence_length ? astype(in.back().detached(), DType::int64) : Array();
    Unpacker weights{in[1], 0}, biases{in[1], weight_count(in[0].shape()[2])};
    ArrayList results{in[0]}, last[2];
    for (index_t layer = 0; layer < num_layers; ++layer) {
      const Array x = layer > 0 && p > 0 ? dropout(results[0], p) : results[0];
      ArrayList halves;
      for (index_t direction = 0; direction < directions(); ++direction) {
        ArrayList states;
        for (const Array& first : in.subspan(2, 1 + is_lstm())) {
          states.push_back(
              astype(step_of(first, layer * directions() + direction), working_dtype(x.dtype())));
        }
        halves.push_back(run(x, weights, biases, states, lengths, direction == 1));
        for (std::size_t k = 0; k < states.size(); ++k) last[k].push_back(states[k]);
      }
      results[0] = bidirectional ? concat(halves, 2) : halves[0];
    }
    for (index_t k = 0; state_outputs && k < 1 + is_lstm(); ++k) {
      results.push_back(astype(reshape(concat(last[k], 0), in[2 + k].shape()), in[0].dtype()));
    }
    if (!state_outputs || !is_recording()) return results;
    return is_lstm() ? call_many(JointResults(), {results[0], results[1], results[2]})
                     : call_many(JointResults(), {results[0], results[1]});
  }
};

}  // namespace

WIDEND_REGISTER(Rnn);

}  // namespace widend
