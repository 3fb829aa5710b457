#include "bags/cpu/key_index.h"

#include <random>

#include "device/cpu/cpu_device.h"
#include "device/cpu/prefetch.h"

namespace widend::cpu {
namespace {

// Drawn for each process, so that no set of keys is always slow. No result depends on it.
const std::uint64_t salt = std::uint64_t{std::random_device()()} << 32 | std::random_device()();

// A place in [0, count). Places keep their order when `count` changes.
index_t place_of(index_t key, index_t count) {
  return static_cast<index_t>(static_cast<unsigned __int128>(scramble(key ^ salt)) * count >> 64);
}

// Keys are hashed a block at a time, and their buckets asked for well before they are read.
constexpr index_t kBlock = 1024, kAhead = 32;

}  // namespace

// It fills from the front. Nothing here branches on what it holds, which would be unpredictable.
struct alignas(kLine) KeyIndex::Bucket {
  static constexpr int kSize = 4;

  index_t keys[kSize];
  index_t rows_after[kSize];  // One more than the row, so that zeros are an empty entry.

  bool is_full() const { return rows_after[kSize - 1] != 0; }

  index_t size() const {
    index_t used = 0;
    for (index_t row_after : rows_after) used += row_after != 0;
    return used;
  }

  index_t row_of(index_t key) const {
    index_t found = 0;
    for (int i = 0; i < kSize; ++i) found |= rows_after[i] & -index_t{keys[i] == key};
    return found - 1;
  }

  void ask_for() const { prefetch(reinterpret_cast<const std::byte*>(this)); }
};

void KeyIndex::find(index_t* rows, const index_t* keys, index_t count) const {
  if (size_ == 0) return void(std::fill_n(rows, count, kNoRow));
  const Bucket* const all = buckets();
  const index_t capacity = capacity_;
  for (index_t first = 0; first < count; first += kBlock) {
    index_t positions[kBlock], places[kBlock + kAhead], open = min(kBlock, count - first);
    for (index_t k = 0; k < open; ++k) {
      positions[k] = first + k;
      places[k] = place_of(keys[first + k], capacity);
    }
    // Each round reads one bucket for each key that is still open.
    while (open > 0) {
      std::fill_n(places + open, kAhead, places[0]);
      for (index_t k = 0; k < kAhead; ++k) all[places[k]].ask_for();
      index_t left = 0;
      for (index_t k = 0; k < open; ++k) {
        all[places[k + kAhead]].ask_for();
        const Bucket& bucket = all[places[k]];
        const index_t i = positions[k], row = bucket.row_of(keys[i]);
        positions[left] = i;
        places[left] = places[k] + 1 == capacity ? 0 : places[k] + 1;
        left += (row == kNoRow) & bucket.is_full();
        rows[i] = row;
      }
      open = left;
    }
  }
}

inline bool KeyIndex::insert(index_t key, index_t row, index_t home) {
  for (index_t at = home;; at = next(at)) {
    Bucket& bucket = buckets()[at];
    if (bucket.row_of(key) != kNoRow) return false;
    if (bucket.is_full()) continue;
    const index_t place = bucket.size();
    bucket.keys[place] = key;
    bucket.rows_after[place] = row + 1;
    return true;
  }
}

void KeyIndex::reserve(index_t count) {
  if (count <= capacity_ * 3) return;
  KeyIndex larger;
  larger.capacity_ = max(64, checked_mul(count, 7) / 15);
  larger.block_.grow(checked_mul(larger.capacity_, sizeof(Bucket)));
  // Both tables are gone through from front to back, so the old one is freed as the new one fills.
  index_t touched = 0;
  const auto touch_up_to = [&](double share) {
    const auto end = static_cast<index_t>(share * static_cast<double>(larger.capacity_));
    larger.block_.touch(touched * kLine, end * kLine);
    touched = end;
  };
  for (index_t first = 0; first < capacity_; first += kBlock) {
    const index_t last = min(capacity_, first + kBlock);
    touch_up_to(static_cast<double>(last) / static_cast<double>(capacity_));
    for (const Bucket& bucket : std::span(buckets() + first, last - first)) {
      for (index_t i = 0, size = bucket.size(); i < size; ++i) {
        const index_t key = bucket.keys[i];
        larger.insert(key, bucket.rows_after[i] - 1, place_of(key, larger.capacity_));
      }
    }
    block_.drop_before(first * kLine);
  }
  touch_up_to(1);
  block_.swap(larger.block_);
  capacity_ = larger.capacity_;
}

index_t KeyIndex::add(std::span<const index_t> keys) {
  const index_t count = std::ssize(keys);
  for (index_t first = 0; first < count; first += kBlock) {
    index_t homes[kBlock + kAhead] = {};
    const index_t length = min(kBlock, count - first);
    for (index_t k = 0; k < length; ++k) homes[k] = place_of(keys[first + k], capacity_);
    for (index_t k = -kAhead; k < length; ++k) {
      buckets()[homes[k + kAhead]].ask_for();
      buckets()[next(homes[k + kAhead])].ask_for();
      if (k < 0) continue;
      if (!insert(keys[first + k], size_, homes[k])) return first + k;
      ++size_;
    }
  }
  return count;
}

Array KeyIndex::keys() const {
  const Array list = scratch({size_}, DType::int64);
  index_t* keys = list.writable<index_t>();
  parallel_for(capacity_, grain_for(4 * kLine), [&](index_t first, index_t last) {
    for (const Bucket& bucket : std::span(buckets() + first, last - first)) {
      for (index_t i = 0; i < bucket.size(); ++i) keys[bucket.rows_after[i] - 1] = bucket.keys[i];
    }
  });
  return list;
}

Array number_new_keys(index_t* rows, const index_t* keys, index_t length, index_t next) {
  const index_t missing = std::count(rows, rows + length, kNoRow);
  const Array list = scratch({missing}, DType::int64);
  if (missing == 0) return list;

  // A table for this batch alone, whose entries are places in the list.
  const index_t capacity = 3 * missing;
  const Array table = scratch({capacity}, DType::int64);
  index_t *places = table.writable<index_t>(), *added = list.writable<index_t>(), count = 0;
  std::fill_n(places, capacity, kNoRow);
  for (index_t block = 0; block < length; block += 128) {
    index_t positions[128], homes[128], found = 0;
    for (index_t i = block; i < min(length, block + 128); ++i) {
      positions[found] = i;
      found += rows[i] == kNoRow;
    }
    for (index_t k = 0; k < found; ++k) {
      homes[k] = place_of(keys[positions[k]], capacity);
      prefetch(reinterpret_cast<std::byte*>(places + homes[k]));
    }
    for (index_t k = 0; k < found; ++k) {
      const index_t key = keys[positions[k]];
      index_t at = homes[k];
      while (places[at] != kNoRow && added[places[at]] != key) at = at + 1 == capacity ? 0 : at + 1;
      if (places[at] == kNoRow) added[places[at] = count++] = key;
      rows[positions[k]] = next + places[at];
    }
  }
  return list.rows(0, count);
}

}  // namespace widend::cpu
