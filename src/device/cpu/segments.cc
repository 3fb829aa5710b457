// Sorting ids into segments by row: a stable radix sort of keys that hold the row above the
// position.
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/radix_sort.h"
#include "widend/runtime.h"

namespace widend::cpu {
namespace {

// Calls visit(rows, first position, count) for blocks of the ids in [first, last).
template <class Visit>
void for_each_block(const Lookup& lookup, index_t first, index_t last, const Visit& visit) {
  index_t rows[kIdBlock];
  for (; first < last; first += kIdBlock) {
    const index_t count = min(kIdBlock, last - first);
    resolve(rows, lookup, first, count);
    visit(rows, first, count);
  }
}

// Runs count(first, last) on each part, and returns where each part's items start, then the total.
template <class Count>
std::vector<index_t> part_starts(index_t items, index_t part, const Count& count) {
  std::vector<index_t> starts(ceil_div(items, part) + 1);
  parallel_for(items, part,
               [&](index_t first, index_t last) { starts[first / part + 1] = count(first, last); });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

template <class Key>
class SegmentSorter {
 public:
  explicit SegmentSorter(int position_bits) : position_bits_(position_bits) {}

  Segments run(const Lookup& lookup, index_t first_row, index_t last_row) {
    make_keys(lookup, first_row, last_row);
    RadixSort<Key> sort(keys_, position_bits_);
    Cut from{0, 0};
    if (lookup.is_all_within(first_row, last_row)) {
      for (const Cut& cut : lookup.cuts) {
        sort.add(from.position, cut.position, from.row, cut.row);
        from = cut;
      }
    }
    sort.add(from.position, count_, from.row, last_row - first_row);
    keys_ = sort.finish();
    return split_keys();
  }

 private:
  void make_keys(const Lookup& lookup, index_t first_row, index_t last_row) {
    const index_t ids = lookup.ids.size();
    const index_t part = part_length(ids);
    const auto wanted = [=](index_t row) { return (row >= first_row) & (row < last_row); };
    const bool all = lookup.is_all_within(first_row, last_row);
    const std::vector<index_t> starts = part_starts(ids, part, [&](index_t first, index_t last) {
      if (all) return last - first;
      index_t total = 0;
      for_each_block(lookup, first, last, [&](const index_t* rows, index_t, index_t count) {
        total += std::count_if(rows, rows + count, wanted);
      });
      return total;
    });
    count_ = starts.back();
    keys_ = scratch({count_, sizeof(Key)}, DType::uint8);
    Key* keys = keys_.writable<Key>();
    const int shift = position_bits_;
    parallel_for(ids, part, [&](index_t first, index_t last) {
      Key* next = keys + starts[first / part];
      Key* const end = keys + starts[first / part + 1];
      if (next == end) return;
      for_each_block(lookup, first, last, [&](const index_t* rows, index_t at, index_t count) {
        const auto key = [=](index_t i) { return Key(rows[i] - first_row) << shift | Key(at + i); };
        if (all) {
          for (index_t i = 0; i < count; ++i) next[i] = key(i);
          next += count;
          return;
        }
        for (index_t i = 0; i < count && next < end; ++i) {
          *next = key(i);
          next += wanted(rows[i]);
        }
      });
      // Nothing is left, unless another thread changed the ids between the two passes.
      std::fill(next, end, Key(0));
    });
  }

  Segments split_keys() const {
    const Key* keys = keys_.data<Key>();
    const int shift = position_bits_;
    const index_t part = part_length(count_);
    const auto row_at = [=](index_t i) { return static_cast<index_t>(keys[i] >> shift); };
    const std::vector<index_t> firsts = part_starts(count_, part, [&](index_t first, index_t last) {
      index_t total = first == 0;
      for (index_t i = max(first, 1); i < last; ++i) total += row_at(i) != row_at(i - 1);
      return total;
    });
    const index_t total = firsts.back();
    const Segments segments{scratch({total}, DType::int64), scratch({total + 1}, DType::int64),
                            scratch({count_}, DType::int64)};
    index_t* rows = segments.rows.writable<index_t>();
    index_t* starts = segments.starts.writable<index_t>();
    index_t* positions = segments.positions.writable<index_t>();
    parallel_for(count_, part, [&](index_t first, index_t last) {
      const Key mask = (Key(1) << shift) - 1;
      for (index_t i = first; i < last; ++i) positions[i] = static_cast<index_t>(keys[i] & mask);
      // Every key is written to the next segment's slot, which moves on only at a new row: a branch
      // here would be mispredicted half the time on skewed ids.
      const index_t end = firsts[first / part + 1];
      index_t previous = first ? row_at(first - 1) : kNoRow;
      for (index_t i = first, segment = firsts[first / part]; segment < end; ++i) {
        const index_t row = row_at(i);
        rows[segment] = row;
        starts[segment] = i;
        segment += row != previous;
        previous = row;
      }
    });
    starts[total] = count_;
    return segments;
  }

  const int position_bits_;
  index_t count_ = 0;
  Array keys_;
};

}  // namespace

Segments CpuDevice::sort_segments(const Lookup& lookup, index_t first, index_t last) {
  readable(lookup.ids);
  const int row_bits = bits_for(last - first);
  const int position_bits = bits_for(lookup.ids.size());
  return row_bits + position_bits <= 64
             ? SegmentSorter<std::uint64_t>(position_bits).run(lookup, first, last)
             : SegmentSorter<unsigned __int128>(position_bits).run(lookup, first, last);
}

std::vector<index_t> CpuDevice::count_bands(const Lookup& lookup, index_t band) {
  readable(lookup.ids);
  std::vector<index_t> counts(ceil_div(lookup.rows(), band));
  const int shift = bits_for(band);
  parallel_for(lookup.ids.size(), grain_for(8), [&](index_t first, index_t last) {
    // A task's counts collect in a small direct-mapped table, so few additions are atomic.
    constexpr index_t kSlots = 1024;
    index_t bands[kSlots] = {}, pending[kSlots] = {};
    const auto flush = [&](index_t slot) {
      if (pending[slot] == 0) return;
      __atomic_fetch_add(&counts[bands[slot]], std::exchange(pending[slot], 0), __ATOMIC_RELAXED);
    };
    for_each_block(lookup, first, last, [&](const index_t* rows, index_t, index_t count) {
      for (index_t i = 0; i < count; ++i) {
        if (rows[i] == kNoRow) continue;
        const index_t own = rows[i] >> shift;
        if (bands[own % kSlots] != own) {
          flush(own % kSlots);
          bands[own % kSlots] = own;
        }
        ++pending[own % kSlots];
      }
    });
    for (index_t slot = 0; slot < kSlots; ++slot) flush(slot);
  });
  return counts;
}

}  // namespace widend::cpu
