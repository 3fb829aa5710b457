// The arguments of `map_lines`, which runs a function that makes several passes along each line.
#pragma once

#include "widend/dtype.h"

// Before a template that takes either device's Line. nvcc would object to the other one's calls.
#ifdef __CUDACC__
#define WIDEND_FOR_ANY_LINE _Pragma("nv_exec_check_disable")
#else
#define WIDEND_FOR_ANY_LINE
#endif

namespace widend {

inline constexpr index_t kMaxLineInputs = 3;

// The function is called as function(line, number). A Line has these members, where `f` takes one
// element of each input, as Line::Real, and gives another:
//   length()
//   shorten(count)     Leaves out the rest of the line, whose results are zeros.
//   sum(f), max(f)     The sum is a double. The maximum passes over NaN.
//   write(f)           The line's results.
//   write_shares(f)    The same, divided by their sum.
//   leads()            True for just one of the threads that share the line.
// The function may be called several times for a line, so it must write only through these, or
// where it leads.
struct LineJob {
  struct Input {
    const std::byte* data;
    DType dtype;     // Any float dtype.
    index_t stride;  // The length, or 0 if all lines share the input.
  };

  Input inputs[kMaxLineInputs];
  index_t input_count;
  std::byte* out;  // May be null.
  DType out_dtype, working;
  index_t first, count, length;  // `first` is the number of the job's first line.

  // Only on the CPU, and if `run` is not 0: a line is runs of that length, which are `run_stride`
  // apart, and the lines' own stride is `run`.
  index_t run = 0, run_stride = 0;
};

}  // namespace widend
