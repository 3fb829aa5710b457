// The steps of one LSTM or GRU layer in one direction, as one operator.
#pragma once

#include <limits>

#include "widend/array.h"

namespace widend {

struct GatedSettings {
  bool is_lstm, backwards;
  double low = -std::numeric_limits<double>::infinity(), high = -low;  // The bounds of a cell.
  bool clips_nan = false;
};

// Returns the state after each step, and an LSTM's last cell. `from_input` has the input's terms of
// each gate, as (steps, samples, gates * size), for at least one step. `weight` and `bias` give the
// state's. `states` are the first state and cell. All are float32 or float64.
ArrayList gated_layer(const GatedSettings& settings, const Array& from_input, const Array& weight,
                      const Array& bias, Arrays states);

}  // namespace widend
