// Blocks that are too large for the ordinary cache, kept for a moment if a loop keeps needing them.
// Faulting in such a block costs more than filling it. A size counts as recurring once it is asked
// for just after being freed, so an array that is simply deleted goes back to the system at once.
#pragma once

#include "core/storage.h"

namespace widend::recurring {

// The caller of each holds LockId::memory.

// A kept block that suits `bytes`, or an empty one.
ByteRange take(index_t bytes);

// Keeps a block for about a second if its size recurs, and else unmaps it.
void put(ByteRange block);

void clear();

}  // namespace widend::recurring
