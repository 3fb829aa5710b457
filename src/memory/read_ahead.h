// Asking the disk for many scattered pages at once. Faulting them in one by one would wait for each
// in turn, and would read a long stretch around each that nobody wants.
#pragma once

#include "core/storage.h"

namespace widend {

// Starts reading the pages of `count` ranges of `bytes` within a file's `mapping`. It does nothing
// if they are too many to stay cached, or if the system `tells_residence` and a sample is cached.
void read_ahead(ByteRange mapping, index_t count, index_t bytes, RangeStarts start,
                bool tells_residence);

// How many of `count` such ranges a caller should announce at a time, before it reads them.
index_t read_ahead_batch(index_t count, index_t bytes);

}  // namespace widend
