// Recording a gradient, so that it can be differentiated in turn.
#pragma once

#include "autograd/tape.h"

namespace widend {

// The step's gradients, each whole and tracked. If the operator has no second derivative, the error
// comes only from a backward pass that needs one.
Gradients recorded_gradients(const std::shared_ptr<const TapeEntry>& step, Arrays dys);

// The same arrays, recorded as depending on `variables` too, with a derivative of zero.
ArrayList tied_to(Arrays arrays, Arrays variables);

}  // namespace widend
