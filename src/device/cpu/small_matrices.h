// Stacks of matrices so small that calling BLAS or LAPACK for each would cost far more than the
// work. Each does what the Device primitive does, or returns false if the matrices are larger.
#pragma once

#include "device/device.h"

namespace widend::cpu {

bool multiply_small(const Array& out, const MatrixOperand& a, const MatrixOperand& b);
bool factor_small(const Array& status, const FactorizationJob& job);
bool solve_small(const Array& b, const TriangularOperand& a);

}  // namespace widend::cpu
