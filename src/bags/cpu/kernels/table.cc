#include "bags/cpu/kernels/entry.h"

namespace widend::cpu::WIDEND_ISA {

extern const BagKernels bag_table;
const BagKernels bag_table = {pool_quantized, initial_row, sum_piece, sum_gradients, update};

}  // namespace widend::cpu::WIDEND_ISA
