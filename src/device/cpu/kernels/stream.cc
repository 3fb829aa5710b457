#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {

void stream_copy(std::byte* to, const std::byte* from, index_t bytes) {
  index_t at = min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  if (at > 0) std::memcpy(to, from, at);
  for (; at + kLine <= bytes; at += kLine) {
    WIDEND_UNROLL
    for (index_t i = 0; i < kLine; i += kVectorBytes)
      stream(to + at + i, load<Bytes>(from + at + i));
  }
  if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace widend::cpu::WIDEND_ISA
