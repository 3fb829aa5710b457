#include "ops/random/first_draws.h"

#include "ops/random/box_muller.h"
#include "ops/random/random_blocks.h"

namespace widend {
namespace {

template <bool kNormals>
struct DrawFirst {
  static constexpr bool kHeavy = true;

  double* numbers;

  WIDEND_INLINE void operator()(index_t i, const RandomBlock& block) const {
    if constexpr (kNormals) {
      numbers[i] = box_muller(block.pair(0), block.pair(1)).first;
    } else {
      numbers[2 * i] = open_unit(block.pair(0));
      numbers[2 * i + 1] = open_unit(block.pair(1));
    }
  }
};

}  // namespace

index_t first_draws_at_once(const Device& device, index_t count) {
  return min(count, device.type == DeviceType::gpu ? 1 << 22 : 1 << 17);
}

void with_first_draws(Context context, index_t count, bool uniforms, bool normals,
                      FunctionRef<void(const FirstDraws&)> body) {
  Device& device = device_of(context);
  const index_t most = first_draws_at_once(device, count);
  const Array scratch = Array::uninitialized({3, most}, DType::float64, context);
  double* numbers = scratch.writable<double>();
  const RandomStream whole = reserve_random(count);
  for (index_t first = 0; first < count; first += most) {
    const FirstDraws batch{{whole.seed, whole.first + first},
                           first,
                           min(most, count - first),
                           uniforms ? numbers + most : nullptr,
                           normals ? numbers : nullptr};
    if (uniforms)
      for_each_block(device, batch.count, batch.stream, DrawFirst<false>{numbers + most});
    if (normals) for_each_block(device, batch.count, batch.stream, DrawFirst<true>{numbers}, 1);
    body(batch);
    allow_interrupt(static_cast<double>(first) / static_cast<double>(count));
  }
}

}  // namespace widend
