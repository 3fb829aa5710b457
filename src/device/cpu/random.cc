#include "device/cpu/random.h"

#include "device/cpu/kernels.h"

namespace widend::cpu {

void random_blocks(RandomWords& out, RandomStream stream, std::uint32_t further, index_t count) {
  kernels().random_blocks(out, stream, further, count);
}

}  // namespace widend::cpu
