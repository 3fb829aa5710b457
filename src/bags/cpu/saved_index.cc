#include "bags/cpu/saved_index.h"

#include <algorithm>
#include <numeric>

#include "bags/common/row_bits.h"
#include "bags/cpu/key_index.h"
#include "device/cpu/cpu_device.h"
#include "memory/memory_budget.h"

namespace widend {
namespace {

struct SavedEntry {
  index_t key, row;
};

index_t bucket_of(index_t key, index_t buckets) {
  return static_cast<index_t>(static_cast<unsigned __int128>(scramble(key)) * buckets >> 64);
}

// Calls visit(position, bucket) for the ids of buckets [first, last), once `counters` has been
// prefetched at their distance from `first`.
template <class Visit>
void for_each_saved_id(std::span<const index_t> ids, index_t buckets, index_t first, index_t last,
                       const index_t* counters, const Visit& visit) {
  constexpr index_t kIds = 128;
  for (index_t start = 0; start < std::ssize(ids); start += kIds) {
    if (start % kMiB == 0) allow_interrupt();
    index_t positions[kIds], homes[kIds], count = 0;
    for (index_t i = start; i < min(std::ssize(ids), start + kIds); ++i) {
      positions[count] = i;
      homes[count] = bucket_of(ids[i], buckets);
      count += (homes[count] >= first) & (homes[count] < last);
    }
    for (index_t k = 0; k < count; ++k) __builtin_prefetch(counters + (homes[k] - first));
    for (index_t k = 0; k < count; ++k) visit(positions[k], homes[k]);
  }
}

// The searches go down together, so that their reads overlap.
void find_ascending(index_t* rows, const index_t* keys, index_t count,
                    std::span<const index_t> ids) {
  std::fill_n(rows, count, 0);
  for (index_t left = std::ssize(ids); left > 1; left -= left / 2) {
    for (index_t k = 0; k < count; ++k)
      rows[k] += (ids[rows[k] + left / 2] <= keys[k]) * (left / 2);
  }
  for (index_t k = 0; k < count; ++k) {
    if (ids.empty() || ids[rows[k]] != keys[k]) rows[k] = kNoRow;
  }
}

}  // namespace

Array index_buckets(const Array& ids) {
  const IgnoreMemoryLimit unlimited;  // Bags at the limit can still be saved.
  const index_t buckets = ids.size() / 4 + 1;
  const Array list = cpu::scratch({buckets + 1}, DType::int64);
  index_t* starts = list.writable<index_t>();
  std::fill_n(starts, buckets + 1, 0);
  for_each_saved_id(cpu::span_of(ids), buckets, 0, buckets, starts + 1,
                    [&](index_t, index_t bucket) { ++starts[bucket + 1]; });
  std::partial_sum(starts, starts + buckets + 1, starts);
  return list;
}

Array index_entries(const Array& ids, const Array& buckets, index_t first, index_t last) {
  const IgnoreMemoryLimit unlimited;
  const index_t *starts = buckets.data<index_t>(), *keys = ids.data<index_t>();
  const Array list = cpu::scratch({starts[last] - starts[first], 2}, DType::int64);
  SavedEntry* const entries = list.writable<SavedEntry>();
  const index_t share = ceil_div(max(last - first, 1 << 16), thread_count());
  parallel_for(last - first, share, [&](index_t from, index_t to) {
    std::vector<index_t> next(starts + first + from, starts + first + to);
    for_each_saved_id(cpu::span_of(ids), buckets.size() - 1, first + from, first + to, next.data(),
                      [&](index_t row, index_t bucket) {
                        entries[next[bucket - first - from]++ - starts[first]] = {keys[row], row};
                      });
    for (index_t bucket = first + from; bucket < first + to; ++bucket) {
      std::ranges::sort(entries + (starts[bucket] - starts[first]),
                        entries + (starts[bucket + 1] - starts[first]), {}, &SavedEntry::key);
    }
  });
  return list;
}

void cpu::find_saved(index_t* rows, const index_t* keys, index_t count, const MappedRows& saved) {
  constexpr index_t kIds = 64;
  if (!saved.index) {
    for (index_t start = 0; start < count; start += kIds)
      find_ascending(rows + start, keys + start, min(kIds, count - start), span_of(saved.ids));
    return;
  }
  const Array &buckets = saved.buckets, &index = saved.index;
  const index_t *starts = buckets.data<index_t>(), size = index.shape()[0];
  const SavedEntry* entries = index.data<SavedEntry>();
  const auto require = [](bool holds) {
    if (holds) return;
    fail(ErrorKind::value, "the mapped checkpoint's index is damaged; see widend inspect --verify");
  };
  for (index_t start = 0; start < count; start += kIds) {
    const index_t length = min(kIds, count - start);
    index_t firsts[kIds], lasts[kIds];
    for (index_t k = 0; k < length; ++k) {
      firsts[k] = bucket_of(keys[start + k], buckets.size() - 1);
      __builtin_prefetch(starts + firsts[k]);
    }
    for (index_t k = 0; k < length; ++k) {
      lasts[k] = starts[firsts[k] + 1];
      firsts[k] = starts[firsts[k]];
      require(0 <= firsts[k] && firsts[k] <= lasts[k] && lasts[k] <= size);
      __builtin_prefetch(entries + firsts[k]);
      __builtin_prefetch(entries + lasts[k]);
    }
    for (index_t k = 0; k < length; ++k) {
      const index_t key = keys[start + k], candidates = lasts[k] - firsts[k];
      const SavedEntry* own = entries + firsts[k];
      own += last_at_most(own, candidates, key, &SavedEntry::key);
      const bool is_there = candidates > 0 && own->key == key;
      rows[start + k] = is_there ? own->row : kNoRow;
      require(!is_there || (rows[start + k] >= 0 && rows[start + k] < size));
    }
  }
}

}  // namespace widend
