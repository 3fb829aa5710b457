// Stacks of recurrent layers. Plain cells, projections and sequence lengths take a call for each
// step.
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/nn/gated_layer.h"

namespace widend {
namespace {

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

  bool is_gated() const { return is_lstm() || mode == Mode::gru; }

  // The state after each step of `from_input`, and an LSTM's last cell. A plain cell takes one
  // step.
  ArrayList advance(const Array& from_input, const Array& weight, const Array& bias,
                    const ArrayList& states, bool backwards) const {
    if (!is_gated()) {
      const Array sums = from_input + linear(states[0], weight, bias);
      return {call(mode == Mode::rnn_relu ? "relu" : "tanh", {sums})};
    }
    GatedSettings settings{is_lstm(), backwards};
    settings.low = lstm_state_clip_min.value_or(settings.low);
    settings.high = lstm_state_clip_max.value_or(settings.high);
    settings.clips_nan = lstm_state_clip_nan && lstm_state_clip_min;
    return gated_layer(settings, from_input, weight, bias, states);
  }

  // One layer in one direction. `states` go from the first to the last, in the working dtype.
  Array run(const Array& x, Unpacker& weights, Unpacker& biases, ArrayList& states,
            const Array& lengths, bool backwards) const {
    const index_t steps = x.shape()[0], samples = x.shape()[1];
    const auto wide = [&](const Array& array) { return astype(array, working_dtype(x.dtype())); };
    const Array of_input = weights.next({gate_rows(), x.shape()[2]});
    const Array from_input = linear(x, of_input, biases.next({gate_rows()}));
    const Array of_state = wide(weights.next({gate_rows(), output_size()}));
    const Array bias = wide(biases.next({gate_rows()}));
    const Array projection =
        projection_size ? wide(weights.next({output_size(), state_size})) : Array();
    if (is_gated() && steps > 0 && !projection && !lengths) {
      states = advance(wide(from_input), of_state, bias, states, backwards);
      const Array all = std::exchange(states[0], step_of(states[0], backwards ? 0 : steps - 1));
      return astype(all, x.dtype());
    }
    ArrayList results(steps);
    for (index_t i = 0; i < steps; ++i) {
      const index_t t = backwards ? steps - 1 - i : i;
      const Array terms =
          flat_view(from_input, t * samples * gate_rows(), {1, samples, gate_rows()});
      ArrayList next = advance(wide(terms), of_state, bias, states, backwards);
      next[0] = reshape(next[0], {samples, state_size});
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
