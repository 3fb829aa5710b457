// RandomStream's blocks, in vectors. Each word has a 64-bit lane, whose upper half is never read.
#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

constexpr int kWordLanes = kVectorBytes / 8;
using Words = Vector<std::uint64_t, kWordLanes>;

// Compilers do not find this instruction by themselves.
WIDEND_INLINE Words times(Words x, std::uint64_t factor) {
#if defined(__AVX2__)
  return Words(_mm256_mul_epu32(__m256i(x), __m256i(Words{} + factor)));
#elif defined(__x86_64__)
  return Words(_mm_mul_epu32(__m128i(x), __m128i(Words{} + factor)));
#else
  return (x & 0xffffffff) * factor;
#endif
}

template <int... kAt>
WIDEND_INLINE void store_words(std::uint32_t* to, const Words (&pair)[2],
                               std::integer_sequence<int, kAt...>) {
  using Halves = Vector<std::uint32_t, 2 * kWordLanes>;
  store(to, __builtin_shufflevector(Halves(pair[0]), Halves(pair[1]), 2 * kAt...));
}

}  // namespace

void random_blocks(RandomWords& out, RandomStream stream, std::uint32_t further, index_t count) {
  Words counter;
  for (int lane = 0; lane < kWordLanes; ++lane) counter[lane] = stream.first + lane;
  for (index_t i = 0; i < count; i += 2 * kWordLanes) {
    Words words[4][2];
    WIDEND_UNROLL
    for (int k = 0; k < 2; ++k, counter += kWordLanes) {
      Words a = counter, b = counter >> 32, c = Words{} + further, d{};
      philox_rounds(a, b, c, d, stream.seed,
                    [](Words x, std::uint64_t factor) { return times(x, factor); });
      words[0][k] = a, words[1][k] = b, words[2][k] = c, words[3][k] = d;
    }
    WIDEND_UNROLL
    for (int w = 0; w < 4; ++w)
      store_words(out.of[w] + i, words[w], std::make_integer_sequence<int, 2 * kWordLanes>());
  }
}

}  // namespace widend::cpu::WIDEND_ISA
