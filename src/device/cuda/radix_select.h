// Finding each line's first k elements without sorting it. An element is ordered by its key and
// then its position, and the k-th one is found a byte at a time, from a count of each value of that
// byte. A line is read only until its byte leaves no doubt, so positions matter only for ties.
#pragma once

#include "device/cuda/line_keys.h"
#include "device/cuda/selection.h"

namespace widend::cuda {

using Bin = unsigned long long;
inline constexpr int kBins = kBlockThreads;
static_assert(kBins == 1 << 8);

// The bytes so far of a line's k-th element, and how many elements with those are still wanted.
// Once that is 0, it is a bound on the wanted ones.
struct Threshold {
  std::uint64_t key, position;
  index_t wanted;
};

struct Digit {
  bool of_position;
  int shift;
};

struct StartThresholds {
  Threshold* thresholds;
  index_t wanted;

  __device__ void operator()(index_t line) const { thresholds[line] = {0, 0, wanted}; }
};

// A block takes a piece of a line. A thread adds up runs of one digit before it touches a bin.
template <class T>
struct CountDigits : LineKeys<T> {
  static constexpr index_t kPiece = 64 * kBlockThreads;
  static constexpr int kInFlight = 4;

  const Threshold* thresholds;
  Bin* bins;
  Digit digit;

  __device__ void operator()(index_t task) const {
    __shared__ unsigned counts[kBins];
    const index_t pieces = ceil_div(this->length, kPiece), line = quotient(task, pieces);
    const Threshold known = thresholds[line];
    if (known.wanted == 0) return;
    counts[thread_in_block()] = 0;
    __syncthreads();
    const index_t first = (task - line * pieces) * kPiece, last = min(this->length, first + kPiece);
    const T* elements = this->elements(line);
    const std::uint64_t higher =
        (digit.of_position ? known.position : known.key) >> digit.shift >> 8;
    unsigned bin = 0, run = 0;
    for (index_t at = first + thread_in_block(); at < last; at += kInFlight * kBlockThreads) {
      T loaded[kInFlight];
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k)
        loaded[k] = elements[min(at + k * kBlockThreads, last - 1) * this->stride];
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const index_t position = at + k * kBlockThreads;
        const std::uint64_t key = this->key(loaded[k]);
        const std::uint64_t bytes = (digit.of_position ? position : key) >> digit.shift;
        if (position >= last || bytes >> 8 != higher || (digit.of_position && key != known.key))
          continue;
        if (bytes % kBins != bin && run) {
          atomicAdd(counts + bin, run);
          run = 0;
        }
        bin = static_cast<unsigned>(bytes % kBins);
        ++run;
      }
    }
    if (run) atomicAdd(counts + bin, run);
    __syncthreads();
    if (const Bin own = counts[thread_in_block()])
      atomicAdd(bins + line * kBins + thread_in_block(), own);
  }
};

struct ChooseDigit {
  Threshold* thresholds;
  const Bin* bins;
  Digit digit;

  __device__ void operator()(index_t line) const {
    Threshold known = thresholds[line];
    if (known.wanted == 0) return;
    const Bin* counts = bins + line * kBins;
    std::uint64_t bin = 0;
    for (; bin < kBins - 1 && static_cast<index_t>(counts[bin]) < known.wanted; ++bin)
      known.wanted -= static_cast<index_t>(counts[bin]);
    const bool settled = static_cast<index_t>(counts[bin]) == known.wanted;
    const std::uint64_t bits = ((bin + settled) << digit.shift) - settled;
    if (digit.of_position) {
      known.position |= bits;
    } else {
      known.key |= bits;
      known.position = settled ? ~std::uint64_t{0} : 0;
    }
    if (settled) known.wanted = 0;
    thresholds[line] = known;
  }
};

template <class T>
struct WithinThreshold : ListElements<T> {
  const Threshold* thresholds;

  __device__ bool wants(index_t e) const {
    const index_t line = quotient(e, this->length), position = e - line * this->length;
    const std::uint64_t key = this->key(this->elements(line)[position * this->stride]);
    const Threshold& bound = thresholds[line];
    return key < bound.key ||
           (key == bound.key && static_cast<std::uint64_t>(position) <= bound.position);
  }
};

// Lists the first `k` elements of each line, in the order in which they stand there.
template <class T>
void list_first(Gpu& gpu, const ListElements<T>& list, index_t k) {
  const Array state = gpu.scratch(Shape{list.count, sizeof(Threshold)}, DType::uint8);
  const Array bins = gpu.scratch(Shape{list.count, kBins}, DType::int64);
  Threshold* thresholds = state.writable<Threshold>();
  launch(gpu, list.count, StartThresholds{thresholds, k});
  for (const bool of_position : {false, true}) {
    const int bits = of_position ? bits_for(list.length) : LineKeys<T>::kBits;
    for (int shift = (bits - 1) / 8 * 8; shift >= 0; shift -= 8) {
      const Digit digit{of_position, shift};
      gpu.zero(bins);
      launch<kBlockThreads>(gpu, list.count * ceil_div(list.length, CountDigits<T>::kPiece),
                            CountDigits<T>{list, thresholds, bins.writable<Bin>(), digit});
      launch(gpu, list.count, ChooseDigit{thresholds, bins.data<Bin>(), digit});
    }
  }
  WithinThreshold<T> wanted{list, thresholds};
  select(gpu, list.count * list.length, wanted, [](index_t) {}, list.count * k);
}

}  // namespace widend::cuda
