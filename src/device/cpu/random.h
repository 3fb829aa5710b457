// Random blocks, made ahead in vectors.
#pragma once

#include "core/random_stream.h"

namespace widend::cpu {

// Word w of random block i is of[w][i].
struct RandomWords {
  static constexpr index_t kMost = 256;

  alignas(64) std::uint32_t of[4][kMost];
};

// stream.block(i, further) for each i below `count`.
void random_blocks(RandomWords& out, RandomStream stream, std::uint32_t further, index_t count);

}  // namespace widend::cpu
