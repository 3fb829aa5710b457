// The calls whose giant result can be a pending fill: see memory/pending_fill.h.
#pragma once

#include "widend/registry.h"

namespace widend {

// The result of a checked call as a new lazy array, or no array if the call has to run.
Array try_defer(const std::shared_ptr<const Operation>& operation, Context context,
                const Spec& result, Arrays inputs, const Array& out);

// Fills `out` with `values`, broadcast, if that can be deferred.
bool try_defer_broadcast(const Array& out, const Array& values);

}  // namespace widend
