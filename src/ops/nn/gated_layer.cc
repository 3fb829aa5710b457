// A step is a matrix product and one pass over the gates. The gradient computes the gates again,
// and that of the weights is one product over all the steps.
#include "ops/nn/gated_layer.h"

#include "device/cpu/convolution/packed_filters.h"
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
  // The gradient of this step's state, and what the next step passes back: through its product, and
  // as its `dbefore`.
  const T *dstate, *dcarried, *dafter;
  T *dinput, *dfrom_state, *dbefore;

  WIDEND_INLINE void operator()(index_t n, index_t j) const {
    const index_t i = n * c.size + j, at = n * (kLstm ? 4 : 3) * c.size + j;
    if constexpr (kLstm) {
      const Lstm<T> g(c, n, j);
      const T dy = dstate[i] + dcarried[i];
      const T total = dafter[i] + dy * g.out * (1 - g.squashed * g.squashed),
              d = g.clipped ? 0 : total;
      dinput[at] = d * g.fresh * g.in * (1 - g.in);
      dinput[at + c.size] = d * g.before * g.forget * (1 - g.forget);
      dinput[at + 2 * c.size] = d * g.in * (1 - g.fresh * g.fresh);
      dinput[at + 3 * c.size] = dy * g.squashed * g.out * (1 - g.out);
      dbefore[i] = d * g.forget;
    } else {
      const Gru<T> g(c, n, j);
      const T dy = dstate[i] + dcarried[i] + dafter[i],
              d = dy * (1 - g.keep) * (1 - g.fresh * g.fresh);
      dinput[at] = dfrom_state[at] = d * g.recalled * g.reset * (1 - g.reset);
      dinput[at + c.size] = dfrom_state[at + c.size] =
          dy * (g.before - g.fresh) * g.keep * (1 - g.keep);
      dinput[at + 2 * c.size] = d;
      dfrom_state[at + 2 * c.size] = d * g.reset;
      dbefore[i] = dy * g.keep;
    }
  }
};

// Multiplies by a matrix or by its transpose, step after step.
class StepProduct {
 public:
  StepProduct(const Array& matrix, bool transposes, index_t steps)
      : matrix_{matrix.reshaped(Shape{1} + matrix.shape()), transposes} {
    if (steps == 1 || matrix.context().type != DeviceType::cpu ||
        matrix.dtype() != DType::float32 || matrix.size() > kMostPacked) {
      return;
    }
    const cpu::Filters own = cpu::as_filters(matrix, 1, 1);
    const cpu::Filters filters = transposes ? own : cpu::transposed(own);
    if (cpu::choose_algorithm(filters, {}, 1) == cpu::Algorithm::direct)
      packed_.emplace(cpu::Algorithm::direct, filters);
  }

  // Both are (1, samples, features).
  void operator()(const Array& out, const Array& rows) const {
    if (out.size() == 0) return;
    if (!packed_) return device_of(out).gemm(out, {rows, false}, matrix_);
    packed_->multiply(out.writable<float>(), rows.data<float>(), rows.shape()[1], {});
  }

 private:
  static constexpr index_t kMostPacked = 1 << 27;

  const MatrixOperand matrix_;
  std::optional<cpu::PackedFilters> packed_;
};

template <bool kLstm>
struct GatedLayer : GatedSettings {
  enum Input { kFromInput, kWeight, kBias, kState, kCell };
  static constexpr index_t kGateBytes = 128;  // An element's arithmetic takes as long as so many.

  // What each step's gradient needs: its product, and the state and the cell before it.
  Array products = {}, states = {}, cells = {};

  static void declare(Schema<GatedLayer>& op) {
    op.name("_RNN").input("data", "").kept().input("parameters", "").kept();
    op.input("parameters", "").kept().input("state", "");
    if (kLstm) op.input("state_cell", "");
  }
  SpecList infer(Specs in) const {
    const Shape& last = in.back().shape;
    SpecList specs{{Shape{in[kFromInput].shape[0]} + last, in[kFromInput].dtype}};
    if (kLstm) specs.push_back({last, in[kCell].dtype});
    return specs;
  }

  static Array at(const Array& steps, index_t t) { return steps.rows(t, t + 1); }
  static Array as_step(const Array& array) { return array.reshaped(Shape{1} + array.shape()); }
  template <class T>
  Cell<T> cell(const Array& from_input, const Array& product, const Array& bias,
               const Array& before) const {
    return {from_input.data<T>(),
            product.data<T>(),
            bias.data<T>(),
            before.data<T>(),
            before.shape()[2],
            T(low),
            T(high),
            clips_nan};
  }

  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Shape &shape = specs[0].shape, &gates = in[kFromInput].shape();
    const index_t steps = shape[0];
    ArrayList results;
    for (const Spec& spec : specs) results.push_back(empty_like(in[kState], spec.shape));
    const StepProduct multiply(in[kWeight], true, steps);
    const Array lone = products ? Array() : empty_like(in[kState], Shape{1} + gates.slice(1));
    Array state = as_step(in[kState]), before = as_step(in.back());
    for (index_t i = 0; i < steps; ++i) {
      const index_t t = backwards ? steps - 1 - i : i;
      const Array product = products ? at(products, t) : lone, next = at(results[0], t);
      const Array after = kLstm ? as_step(results.back()) : next;
      if (states) device.convert(at(states, t), state);
      if (cells) device.convert(at(cells, t), before);
      multiply(product, state);
      with_real(next.dtype(), [&]<class T>() {
        const CellForward<T, kLstm> job{cell<T>(at(in[kFromInput], t), product, in[kBias], before),
                                        next.writable<T>(), after.writable<T>()};
        for_each_in_rows(device, shape[1], shape[2], job, kGateBytes);
      });
      state = next, before = after;
      allow_interrupt();
    }
    return results;
  }

  Gradients gradient(const Backward& b) const {
    Device& device = device_of(b.dy);
    const Array from_input = b.input(kFromInput), bias = b.input(kBias);
    const Shape &shape = b.dy.shape(), &gates = from_input.shape(), one = Shape{1} + shape.slice(1);
    const Array dinput = empty_like(b.dy, gates);
    const Array dproducts = kLstm ? dinput : empty_like(b.dy, gates);
    const Array dbefore = empty_like(b.dy, one);
    const Array dstate = empty_like(b.dy, Shape{1} + b.spec(kState).shape);
    const StepProduct multiply(b.input(kWeight), false, shape[0]);
    Array dcarried = zeros_like(b.dy, one), dafter = kLstm ? b.dys.back() : dcarried;
    for (index_t i = 0; i < shape[0]; ++i) {
      const index_t t = backwards ? i : shape[0] - 1 - i;
      with_real(b.dy.dtype(), [&]<class T>() {
        const CellBackward<T, kLstm> job{
            cell<T>(at(from_input, t), at(products, t), bias, at(kLstm ? cells : states, t)),
            at(b.dy, t).template data<T>(),
            dcarried.data<T>(),
            dafter.data<T>(),
            at(dinput, t).template writable<T>(),
            at(dproducts, t).template writable<T>(),
            dbefore.writable<T>()};
        for_each_in_rows(device, shape[1], shape[2], job, kGateBytes);
      });
      multiply(dstate, at(dproducts, t));
      dcarried = dstate, dafter = dbefore;
      allow_interrupt();
    }
    const index_t rows = shape[0] * shape[1];
    const Array by_row = dproducts.reshaped({rows, gates[2]});
    Gradients gradients(b.inputs());
    gradients[kFromInput] = dinput;
    if (b.wants(kWeight))
      gradients[kWeight] = dot(by_row, states.reshaped({rows, states.shape()[2]}), true);
    if (b.wants(kBias)) gradients[kBias] = sum_to(by_row, bias.shape());
    gradients[kState] = (kLstm ? dstate : dstate + dbefore).reshaped(b.spec(kState).shape);
    if (kLstm) gradients.back() = dbefore.reshaped(shape.slice(1));
    return gradients;
  }
};

}  // namespace

ArrayList gated_layer(const GatedSettings& settings, const Array& from_input, const Array& weight,
                      const Array& bias, Arrays states) {
  const auto history = [&](const Array& each) {
    const Shape shape =
        from_input.shape().slice(0, 2) + Shape{each.shape()[each.shape().rank() - 1]};
    return is_recording() ? empty_like(from_input, shape) : Array();
  };
  if (settings.is_lstm) {
    const GatedLayer<true> op{settings, history(from_input), history(states[0]),
                              history(states[1])};
    return call_many(op, {from_input, weight, bias, states[0], states[1]});
  }
  return call_many(GatedLayer<false>{settings, history(from_input), history(states[0])},
                   {from_input, weight, bias, states[0]});
}

}  // namespace widend
