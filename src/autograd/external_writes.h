// Noticing writes by other libraries to values that a gradient needs. No version counts those, so
// while memory is lent, and only then, checksums stand in.
#pragma once

#include "autograd/tape.h"

namespace widend {

// Keeps an array for the gradient, with what it takes to tell later that it has changed.
void keep(Operand& operand, const Array& array);
bool is_unchanged(const Operand& operand);

}  // namespace widend
