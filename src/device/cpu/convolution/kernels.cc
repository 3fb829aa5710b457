#include "device/cpu/convolution/kernels.h"

#include "device/cpu/kernel_tables.h"

namespace widend::cpu {

WIDEND_CHOOSE_TABLE(ConvolutionKernels, convolution_kernels, convolution_table)

}  // namespace widend::cpu
