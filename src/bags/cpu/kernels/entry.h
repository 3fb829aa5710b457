// The bags' kernels for the instruction set being compiled. See device/cpu/kernels/entry.h.
#pragma once

#include "bags/cpu/kernels.h"

namespace widend::cpu::WIDEND_ISA {

std::remove_pointer_t<decltype(BagKernels::pool_quantized)> pool_quantized;
std::remove_pointer_t<decltype(BagKernels::initial_row)> initial_row;
std::remove_pointer_t<decltype(BagKernels::sum_piece)> sum_piece;
std::remove_pointer_t<decltype(BagKernels::sum_gradients)> sum_gradients;
std::remove_pointer_t<decltype(BagKernels::update)> update;

}  // namespace widend::cpu::WIDEND_ISA
