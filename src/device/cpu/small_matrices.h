// Stacks of matrices so small that calling BLAS or LAPACK for each would cost far more than the
// work. Each does what the Device primitive does, or returns false if the matrices are larger.
#pragma once

#include "device/device.h"

namespace widend::cpu {

bool multiply_small(const Array& out, const Factor& a, const Factor& b);
bool factor_small(const Array& status, const Factoring& job);
bool solve_small(const Array& b, const Triangle& a);

}  // namespace widend::cpu
