// Recording and differentiation.
#pragma once

#include "widend/array.h"

namespace widend {

enum class GradReq { null, write, add };

// Both modes belong to the calling thread. The setters return the previous value.
bool is_recording();
bool set_recording(bool on);
bool is_training();
bool set_training(bool on);

// Makes `array` a variable, cut off from how it was computed, with zeros as its gradient.
void attach_grad(const Array& array, GradReq req, SType stype);

// A variable's gradient buffer, or no array.
Array grad_of(const Array& array);

// Fills the gradient buffers of the variables on which `heads` depend. A missing head gradient
// is ones.
void backward(Arrays heads, Arrays head_grads, bool retain_graph);

}  // namespace widend
