// Cutting a weighted segment sum into calls of its kernel. Tasks are equal shares of the ids,
// whatever their segments, so one long segment keeps every thread busy.
#pragma once

#include "device/cpu/cpu_device.h"

namespace widend::cpu {

// A task's size is counted in ids and segments, since an empty segment has an output to write too.
inline index_t weighted_sum_task_size(index_t row_bytes) {
  return 4 * grain_for(max(row_bytes, 64));
}

// Sets the `rows` and `weights` of a job with at most kIdBlock ids, and runs a kernel on it.
using SumBlock = FunctionRef<void(WeightedSums job)>;

// In the next two, a call of `sum` gets at most `block` ids, unless a single piece has more.

// Sums the segments of one piece that have between `first` and `last` ids and segments before them.
// Returns whether it skipped a longer one.
bool sum_short_segments(const WeightedSums& all, index_t block, index_t first, index_t last,
                        SumBlock sum);

// Sums every segment of several pieces, on all threads.
void sum_long_segments(const WeightedSums& all, index_t block, SumBlock sum);

}  // namespace widend::cpu
