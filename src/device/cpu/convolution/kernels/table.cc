#include "device/cpu/convolution/kernels/entry.h"
#include "device/cpu/kernels/floats.h"

namespace widend::cpu::WIDEND_ISA {

extern const ConvolutionKernels convolution_table;
const ConvolutionKernels convolution_table = {
    kFloatLanes,        kPanel,           pack_panel,    multiply_pixels, slide, transform_images,
    transform_features, restore_features, restore_filter};

}  // namespace widend::cpu::WIDEND_ISA
