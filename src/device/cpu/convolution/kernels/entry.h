// The convolutions' kernels for the instruction set being compiled. See device/cpu/kernels/entry.h.
#pragma once

#include "device/cpu/convolution/kernels.h"

namespace widend::cpu::WIDEND_ISA {

std::remove_pointer_t<decltype(ConvolutionKernels::pack_panel)> pack_panel;
std::remove_pointer_t<decltype(ConvolutionKernels::multiply_pixels)> multiply_pixels;
std::remove_pointer_t<decltype(ConvolutionKernels::slide)> slide;
std::remove_pointer_t<decltype(ConvolutionKernels::transform_images)> transform_images;
std::remove_pointer_t<decltype(ConvolutionKernels::transform_features)> transform_features;
std::remove_pointer_t<decltype(ConvolutionKernels::restore_features)> restore_features;
std::remove_pointer_t<decltype(ConvolutionKernels::restore_filter)> restore_filter;

}  // namespace widend::cpu::WIDEND_ISA
