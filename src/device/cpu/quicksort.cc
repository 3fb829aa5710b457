// Long ranges are split by all threads together, and each short one is finished by a single thread.
#include "device/cpu/quicksort.h"

#include <array>

#include "device/cpu/cpu_device.h"

namespace widend::cpu {
namespace {

template <class Key>
const SortKernels<Key>& sort_kernels() {
  if constexpr (sizeof(Key) == 4) {
    return kernels().sort32;
  } else {
    return kernels().sort64;
  }
}

// Runs of keys that are on the wrong side, numbered as one list.
struct Strays {
  std::vector<index_t> firsts, starts{0};

  void add(index_t first, index_t last) {
    if (first >= last) return;
    firsts.push_back(first);
    starts.push_back(starts.back() + last - first);
  }
  // The position of stray `i`, and how many follow it without a gap.
  std::pair<index_t, index_t> run_from(index_t i) const {
    const index_t run = last_at_most(starts.data(), std::ssize(firsts), i);
    return {firsts[run] + i - starts[run], starts[run + 1] - i};
  }
};

// Each chunk is partitioned by itself, and the keys on the wrong side of the border are swapped.
template <class Key>
index_t partition(Key* keys, index_t count, Key pivot) {
  const index_t chunk = min(ceil_div(count, thread_count()), index_t{1} << 22);
  std::vector<index_t> middles(ceil_div(count, chunk));
  std::atomic<index_t> total = 0;
  parallel_for(count, chunk, [&](index_t first, index_t last) {
    const index_t left = sort_kernels<Key>().partition(keys + first, last - first, pivot);
    middles[first / chunk] = first + left;
    total += left;
  });
  const index_t border = total;
  Strays large, small;
  for (index_t i = 0; i < std::ssize(middles); ++i) {
    large.add(middles[i], min(border, (i + 1) * chunk));
    small.add(max(border, i * chunk), middles[i]);
  }
  parallel_for(large.starts.back(), grain_for(2 * sizeof(Key)), [&](index_t i, index_t end) {
    for (index_t step; i < end; i += step) {
      const auto [a, a_left] = large.run_from(i);
      const auto [b, b_left] = small.run_from(i);
      step = std::min({end - i, a_left, b_left});
      std::swap_ranges(keys + a, keys + a + step, keys + b);
    }
  });
  return border;
}

template <class Key>
Key sampled_median(const Unsorted<Key>& range) {
  std::array<Key, 255> samples;
  const index_t gap = range.count / std::ssize(samples);
  // An uneven step within each gap keeps periodic keys from giving one value only.
  for (index_t i = 0; i < std::ssize(samples); ++i) samples[i] = range.keys[i * gap + i * i % gap];
  const auto middle = samples.begin() + samples.size() / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

}  // namespace

template <class Key>
void quicksort(Key* keys, index_t count) {
  using Limits = std::numeric_limits<Key>;
  const Unsorted<Key> all{keys, count, Limits::min(), Limits::max(), 2 * bits_for(count)};
  const index_t share = thread_count() == 1 ? count : count / (3 * thread_count());
  const index_t longest = std::clamp<index_t>(share, 1 << 15, 1 << 22);
  if (count <= longest) return sort_kernels<Key>().sort(all);

  std::vector<Unsorted<Key>> pending{all}, short_ranges;
  while (!pending.empty()) {
    const Unsorted<Key> range = pending.back();
    pending.pop_back();
    if (range.is_sorted()) continue;
    if (range.count <= longest) {
      short_ranges.push_back(range);
      continue;
    }
    allow_interrupt();
    const Key pivot = range.pivot(sampled_median(range));
    const index_t left = partition(range.keys, range.count, pivot);
    pending.push_back(range.right(pivot, left));
    pending.push_back(range.left(pivot, left));
  }
  parallel_for(std::ssize(short_ranges), 1,
               [&](index_t i, index_t) { sort_kernels<Key>().sort(short_ranges[i]); });
}

template void quicksort(std::int32_t*, index_t);
template void quicksort(std::int64_t*, index_t);

}  // namespace widend::cpu
