// What pooling adds to the device's weighted segment sum: quantised rows, and rows not yet stored.
#include "bags/cpu/kernels/entry.h"
#include "device/cpu/kernels/weighted_sum.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Numbers of kBits each, from the one at `column`. It may read up to four bytes beyond them.
template <index_t kLanes, int kBits>
WIDEND_INLINE Lanes<float, kLanes> load_codes(const std::byte* codes, index_t column) {
  const auto bit = static_cast<std::uint64_t>(column) * kBits;
  const std::byte* from = codes + bit / 8;
  [[maybe_unused]] const auto word = [&]<class Word>(index_t at) {
    return load<Word>(from + at) >> bit % 8;
  };
  [[maybe_unused]] const auto floats = [](auto ints) {
    return __builtin_convertvector(ints, Vector<float, sizeof ints / 4>);
  };
  using Ints [[maybe_unused]] = Lanes<std::int32_t, kLanes>;
  if constexpr (kLanes == 1) {
    return static_cast<float>(word.template operator()<std::uint8_t>(0) & ((1 << kBits) - 1));
#ifdef __AVX512F__
  } else if constexpr (kLanes == 16 && kBits == 8) {
    return floats(bits_as<Ints>(_mm512_maskz_cvtepu8_epi32(kEveryLane, load<__m128i>(from))));
  } else if constexpr (kLanes == 16) {
    const auto half = [&](index_t at) {
      return Ints{} + static_cast<std::int32_t>(word.template operator()<std::uint64_t>(at));
    };
    constexpr Ints kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return floats((kLane < 8 ? half(0) : half(4)) >> kLane % 8 * 4 & 15);
#endif
#ifdef __AVX2__
  } else if constexpr (kLanes == 8 && kBits == 8) {
    return floats(bits_as<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<long long>(from)))));
#endif
  } else {
    using Word = std::conditional_t<kLanes == 8, std::uint64_t, std::uint32_t>;
    Ints shifts;
    for (int i = 0; i < kLanes; ++i) shifts[i] = i * kBits;
    const Ints packed = Ints{} + static_cast<std::int32_t>(word.template operator()<Word>(0));
    return floats(packed >> shifts & ((1 << kBits) - 1));
  }
}

template <int kCodeBits>
struct QuantizedReader {
  using Out = float;
  static constexpr index_t kBits = kCodeBits;

  WIDEND_INLINE QuantizedReader(const std::byte* row, index_t width) : row(row) {
    const auto first = Codes<kBits>::number(row, width, 0);
    const auto second = Codes<kBits>::number(row, width, 1);
    scale = load_lanes<1>(&first);
    bias = load_lanes<1>(&second);
  }

  WIDEND_INLINE static index_t bytes_through(index_t end, index_t width) {
    return end == width ? Codes<kBits>::row_bytes(width) : end * kBits / 8;
  }

  // The scale and the bias follow the codes, so these loads stay within the row.
  template <index_t kLanes>
  WIDEND_INLINE auto at(index_t column) const {
    return load_codes<kLanes, kBits>(row, column) * scale + bias;
  }

  const std::byte* row;
  float scale, bias;
};

}  // namespace

void pool_quantized(const WeightedSums& job, Quantization quantization) {
  quantization == Quantization::int8 ? sum_weighted_rows<QuantizedReader<8>>(job)
                                     : sum_weighted_rows<QuantizedReader<4>>(job);
}

// The update kernels would otherwise each get a copy.
[[gnu::noinline]] void initial_row(void* row, DType dtype, const InitialRows& initial, index_t key,
                                   index_t width) {
  with_float(dtype, [&]<class T>() { initial.write_row(static_cast<T*>(row), key, width); });
}

}  // namespace widend::cpu::WIDEND_ISA
