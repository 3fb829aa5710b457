// The kernels of widend/bare_loops.h.
#pragma once

#include "widend/base.h"

namespace widend::cpu {

// Sums of rows: sum i adds the rows picks[bounds[i]:bounds[i + 1]] of `source`, and goes to the row
// targets[i]. It replaces that row, or with a `rate` is its gradient.
struct BareSums {
  const float* source;
  const index_t *picks, *bounds, *targets;
  float *target, *state;
  index_t width, count;
  float rate, eps;
};

inline constexpr index_t kWidestBareRow = 4096;

struct BareKernels {
  // It returns its operations, and leaves a number that depends on all of them.
  index_t (*multiply_in_registers)(index_t rounds, float* result);
  void (*add_rows)(const BareSums& job, index_t first, index_t last);
};

}  // namespace widend::cpu
