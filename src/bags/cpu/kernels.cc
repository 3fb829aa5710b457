#include "bags/cpu/kernels.h"

#include "device/cpu/kernel_tables.h"

namespace widend::cpu {

WIDEND_CHOOSE_TABLE(BagKernels, bag_kernels, bag_table)

}  // namespace widend::cpu
