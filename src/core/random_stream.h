// Counter-based random bits: Philox-4x32-10 (Salmon et al., SC 2011). A block of 128 bits is a
// function of the seed and a 64-bit counter, so it does not matter which thread or device makes it.
#pragma once

#include "widend/base.h"

namespace widend {

struct RandomBlock {
  std::uint32_t word[4];

  WIDEND_INLINE std::uint64_t pair(int i) const {
    return std::uint64_t{word[2 * i + 1]} << 32 | word[2 * i];
  }
};

// The words may have 64 bits, of which only the lower half counts. `times` gives all 64 bits of a
// product.
template <class Word, class Times>
WIDEND_INLINE void philox_rounds(Word& a, Word& b, Word& c, Word& d, std::uint64_t seed,
                                 const Times& times) {
  auto key0 = static_cast<std::uint32_t>(seed), key1 = static_cast<std::uint32_t>(seed >> 32);
  WIDEND_UNROLL
  for (int round = 0; round < 10; ++round) {
    const auto p = times(a, 0xD2511F53), q = times(c, 0xCD9E8D57);
    a = Word(q >> 32) ^ b ^ key0;
    b = Word(q);
    c = Word(p >> 32) ^ d ^ key1;
    d = Word(p);
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
}

struct RandomStream {
  std::uint64_t seed;
  std::uint64_t first;

  WIDEND_INLINE RandomBlock operator[](index_t i) const { return block(i, 0); }

  // Each position in the stream has further blocks, for a draw that needs more than one.
  WIDEND_INLINE RandomBlock block(index_t i, std::uint32_t further) const {
    const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
    const std::uint64_t counter = first + i;
    std::uint32_t a = low(counter), b = low(counter >> 32), c = further, d = 0;
    philox_rounds(a, b, c, d, seed,
                  [](std::uint32_t x, std::uint64_t factor) { return x * factor; });
    return {{a, b, c, d}};
  }
};

// The next `blocks` blocks of the process's stream.
RandomStream reserve_random(index_t blocks);

// While one exists, this thread's draws come from `next`, and leave the process's stream alone.
class PrivateStream {
 public:
  explicit PrivateStream(RandomStream start);
  PrivateStream(const PrivateStream&) = delete;
  ~PrivateStream();

  RandomStream next;

 private:
  PrivateStream* const outer_;
};

}  // namespace widend
