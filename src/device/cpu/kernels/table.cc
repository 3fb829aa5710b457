#include "device/cpu/kernels/entry.h"

namespace widend::cpu::WIDEND_ISA {

extern const Kernels table;
const Kernels table = {convert,
                       resolve,
                       find_outside,
                       gather,
                       scatter,
                       sum_rows,
                       sum_lines,
                       segment_sum,
                       locate,
                       weighted_segment_sum,
                       stream_copy,
                       {partition32, sort32},
                       {partition64, sort64},
                       transpose,
                       random_blocks,
                       multiply,
                       unfold};

}  // namespace widend::cpu::WIDEND_ISA
