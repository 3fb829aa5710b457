#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {

void convert(DType to_dtype, void* to, DType from_dtype, const void* from, index_t count) {
  with_stored_type(to_dtype, [&]<class To>() {
    with_stored_type(from_dtype, [&]<class From>() {
      if constexpr (std::is_same_v<To, From>) {
        std::memcpy(to, from, count * sizeof(To));
      } else {
        convert_run(static_cast<To*>(to), static_cast<const From*>(from), count);
      }
    });
  });
}

}  // namespace widend::cpu::WIDEND_ISA
