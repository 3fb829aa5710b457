// What code other than the update kernels needs to know of an optimizer, given its number.
#pragma once

#include "bags/common/jobs.h"
#include "core/function_ref.h"

namespace widend {

enum class Per { nothing, row, column };

namespace bags {

struct OptimizerState {
  Per momentum, squares;
};

// There is none for a negative number.
OptimizerState state_of(index_t optimizer);

// How many sums along a row one update takes.
index_t sums_per_row(const BagsConfig& config);

// Upper bounds for one row.
struct Bounds {
  Hyperparameters<double> r;
  double addend;    // What may be added to any finite value in the type of the arithmetic.
  double step;      // What may be added to any finite weight.
  double smallest;  // The least norm that is not 0.
  double width = 0, gradient = 0;
  FunctionRef<double(bool with_momentum)> held;  // What the rows hold. This has to read them.

  bool squares_fit(double x) const { return width * x * x < addend; }
};

// Whether an update is sure to leave such a row finite. False if a bound is NaN.
bool stays_finite(index_t optimizer, const Bounds& bounds);

}  // namespace bags
}  // namespace widend
