// Which rows of an update are sure to stay finite. Only the others need a dry run, which would
// double the cost of every step.
#pragma once

#include "bags/common/occurrences.h"

namespace widend::bags {

// Sets each table's `safe_occurrences`, and returns whether a row may have more. `term` is the
// largest magnitude that one occurrence can add to a row's gradient, in any process that has
// columns of it.
bool bound_steps(UpdateJob& job, double term, Context context);

// Of a dense float32 or float64 array. It is NaN if an element is, and 0 if there is none. The
// work starts now, and a GPU is waited for only when the function is called.
std::function<double()> largest_magnitude(const Array& values);

}  // namespace widend::bags
