#include "bags/cpu/kernels.h"

namespace widend::cpu {
namespace baseline {
extern const BagKernels bag_table;
}
namespace avx2 {
extern const BagKernels bag_table;
}
namespace avx512 {
extern const BagKernels bag_table;
}

const BagKernels& bag_kernels() {
  switch (isa()) {
#ifdef WIDEND_HAS_BASELINE
    case Isa::baseline: return baseline::bag_table;
#endif
#ifdef WIDEND_HAS_AVX2
    case Isa::avx2: return avx2::bag_table;
#endif
#ifdef WIDEND_HAS_AVX512
    case Isa::avx512: return avx512::bag_table;
#endif
    default: __builtin_unreachable();  // Only a set that was built is chosen.
  }
}

}  // namespace widend::cpu
