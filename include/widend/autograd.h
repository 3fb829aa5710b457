// Recording and differentiation.
#pragma once

#include <functional>

#include "widend/array.h"

namespace widend {

class Communicator;

enum class GradReq { null, write, add };

// Both modes belong to the calling thread. The setters return the previous value.
bool is_recording();
bool set_recording(bool on);
bool is_training();
bool set_training(bool on);

// Makes `array` a variable, cut off from how it was computed, with zeros as its gradient.
void attach_grad(const Array& array, GradReq req, SType stype);

// The same with a buffer of the caller's, which has the array's shape, dtype and device.
void mark_variable(const Array& array, const Array& buffer, GradReq req);

// Whether gradients would reach a variable through the array.
bool is_tracked(const Array& array);

// A variable's gradient buffer, or no array.
Array grad_of(const Array& array);

// Whether a backward pass has written a variable's gradient since that was last denied.
bool has_fresh_grad(const Array& array);
void set_fresh_grad(const Array& array, bool is_fresh);

// Fills the gradient buffers of the variables on which `heads` depend. A missing head gradient
// is ones.
void backward(Arrays heads, Arrays head_grads, bool retain_graph);

// Returns the gradients of some variables, and changes no buffer. With `create_graph` the work is
// recorded, so the results can be differentiated in turn.
ArrayList grad(Arrays heads, Arrays head_grads, Arrays variables, bool retain_graph,
               bool create_graph);

// Records `outputs`, which the caller has computed from `inputs`. `gradient` turns the gradients of
// the outputs into those of the inputs, where no array stands for zeros. A backward pass through it
// fails for all `communicator` if it fails for one.
void record_function(Arrays inputs, Arrays outputs, std::function<ArrayList(Arrays)> gradient,
                     std::shared_ptr<Communicator> communicator = nullptr);

}  // namespace widend
