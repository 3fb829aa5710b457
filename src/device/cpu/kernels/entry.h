// The kernels of the instruction set being compiled, which CMake names in WIDEND_ISA.
// Other code in this folder must have internal linkage or be always inlined: the linker could
// otherwise hand an AVX2 copy of a function to a baseline caller.
#pragma once

#include "device/cpu/kernels.h"

namespace widend::cpu::WIDEND_ISA {

std::remove_pointer_t<decltype(Kernels::convert)> convert;
std::remove_pointer_t<decltype(Kernels::resolve)> resolve;
std::remove_pointer_t<decltype(Kernels::find_outside)> find_outside;
std::remove_pointer_t<decltype(Kernels::gather)> gather;
std::remove_pointer_t<decltype(Kernels::scatter)> scatter;
std::remove_pointer_t<decltype(Kernels::sum_rows)> sum_rows;
std::remove_pointer_t<decltype(Kernels::sum_lines)> sum_lines;
std::remove_pointer_t<decltype(Kernels::segment_sum)> segment_sum;
std::remove_pointer_t<decltype(Kernels::locate)> locate;
std::remove_pointer_t<decltype(Kernels::weighted_segment_sum)> weighted_segment_sum;
std::remove_pointer_t<decltype(Kernels::stream_copy)> stream_copy;
std::remove_pointer_t<decltype(Kernels::sort32.partition)> partition32;
std::remove_pointer_t<decltype(Kernels::sort64.partition)> partition64;
std::remove_pointer_t<decltype(Kernels::sort32.sort)> sort32;
std::remove_pointer_t<decltype(Kernels::sort64.sort)> sort64;
std::remove_pointer_t<decltype(Kernels::transpose)> transpose;
std::remove_pointer_t<decltype(Kernels::random_blocks)> random_blocks;
std::remove_pointer_t<decltype(Kernels::multiply)> multiply;
std::remove_pointer_t<decltype(Kernels::unfold)> unfold;

}  // namespace widend::cpu::WIDEND_ISA
