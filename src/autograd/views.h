// How autograd follows values that are written into an array which has views. Each write is noted
// on the array that the views are of, and any of them that is used later draws on the writes in it.
#pragma once

#include "autograd/tape.h"

namespace widend {

// Notes that `view` shares the elements of `of`. Unless it was made while recording, it is cut off
// from earlier writes.
void note_view(const Array& view, const Array& of, bool recorded);

// The array that `array` is a view of, or itself.
Array base_of(const Array& array);

// Notes that a call has written `target` while recording. A view hands its node over to its base.
void note_write(const Array& target);

void forget_writes(const Array& array);

bool has_own_node(const Array& array);

// Whether a recorded write to `target` would change a value that is being tracked. One that fills
// all of it may replace earlier writes to views.
bool overwrites_tracked(const Array& target, bool fills);

// For an array without a node of its own: one for the tracked values written into it, or null. The
// caller holds the tape's lock.
std::shared_ptr<Node> node_for_writes(const Array& array);

}  // namespace widend
