// The instruction set in use.
#pragma once

namespace widend::cpu {

enum class Isa { baseline, avx2, avx512 };

Isa isa();

}  // namespace widend::cpu
