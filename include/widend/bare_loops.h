// Loops that do the least work of a job, and trust their ids. opperf times them, as the machine's
// limits.
#pragma once

#include "widend/array.h"

namespace widend {

// Multiplies and adds in the registers of every thread. Returns how many float32 operations it did.
index_t multiply_in_registers(index_t rounds);

// A step of sum-pooled bags, on the CPU. The floats are float32 and the rest int64. Nothing but the
// arrays' sizes and dtypes is checked.
struct BareBagsStep {
  Array table;         // (rows, width), with a width that 16 divides.
  Array state;         // For Adagrad, one for each row.
  Array ids, offsets;  // Bag b has the rows ids[offsets[b]:offsets[b + 1]],
  Array slots;         // and is row slots[b] of `pooled` and of `gradient`.
  Array pooled, gradient;
  Array rows, starts, users;  // rows[i] gets the gradient's rows users[starts[i]:starts[i + 1]].
  double learning_rate, eps;
};

// It pools, and then updates the rows if there are `rows`.
void run_bare(const BareBagsStep& step);

}  // namespace widend
