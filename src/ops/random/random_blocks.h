// `for_each_block`, the primitive for samplers.
#pragma once

#include "core/random_stream.h"
#include "device/cpu/random.h"
#include "ops/common/launch.h"

namespace widend {
namespace detail {

template <class Function>
struct OnBlock {
  Function function;
  RandomStream stream;
  std::uint32_t further;

  WIDEND_INLINE void operator()(index_t i) const { function(i, stream.block(i, further)); }
};

template <class Function>
struct OnWords {
  Function function;
  const cpu::RandomWords* words;
  index_t first;

  WIDEND_INLINE void operator()(index_t k) const {
    const auto& of = words->of;
    function(first + k, RandomBlock{{of[0][k], of[1][k], of[2][k], of[3][k]}});
  }
};

}  // namespace detail

// Like for_each, for function(i, stream.block(i, further)).
template <class Function>
void for_each_block([[maybe_unused]] Device& device, index_t count, RandomStream stream,
                    const Function& function, std::uint32_t further = 0) {
  WIDEND_IF_GPU(device,
                cuda::launch(gpu, count, detail::OnBlock<Function>{function, stream, further}));
  using Body = cpu::ForEachBody<detail::OnWords<Function>>;
  const auto run = cpu::compiled<Body, cpu::kIsHeavy<Function>>();
  parallel_for(count, grain_for(32), [&](index_t first, index_t last) {
    cpu::RandomWords words;
    for (index_t length; first < last; first += length) {
      length = min(words.kMost, last - first);
      cpu::random_blocks(words, {stream.seed, stream.first + first}, further, length);
      const detail::OnWords<Function> job{function, &words, first};
      run(&job, 0, length);
    }
  });
}

}  // namespace widend
