// Giant arrays on the CPU whose elements get their first values on first use. Those are the values
// that an eager fill would have given. docs/large-tensors.md gives the rules.
#pragma once

#include "widend/array.h"

namespace widend {

// Whether this thread's draws and constants of giant size are deferred. Returns the old setting.
bool set_deferring_fills(bool on);

// The number of elements from which an array is giant. Only tests change it.
index_t giant_size();
void set_giant_size(index_t size);
inline constexpr index_t kLeastGiantSize = 1 << 20;

// Whether some elements of the array, or of the one that it is a view of, await their values.
bool has_pending_fill(const Array& array);

}  // namespace widend
