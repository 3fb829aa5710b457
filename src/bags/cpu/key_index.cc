#include "bags/cpu/key_index.h"

#include <random>

#include "device/cpu/cpu_device.h"
#include "device/cpu/prefetch.h"

namespace widend::cpu {
namespace {

// Drawn for each process, so that no set of keys is always slow. No result depends on it.
const std::uint64_t salt = std::uint64_t{std::random_device()()} << 32 | std::random_device()();

// An index in [0, count). Indices keep their order when `count` changes.
index_t hash_index(index_t key, index_t count) {
  return static_cast<index_t>(static_cast<unsigned __int128>(scramble(key ^ salt)) * count >> 64);
}

// Keys are hashed a block at a time, and their buckets prefetched well before they are read.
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

  void prefetch() const { cpu::prefetch(reinterpret_cast<const std::byte*>(this)); }
};

void KeyIndex::find(index_t* rows, const index_t* keys, index_t count) const {
  if (size_ == 0) return void(std::fill_n(rows, count, kNoRow));
  const Bucket* const all = buckets();
  const index_t capacity = capacity_;
  for (index_t first = 0; first < count; first += kBlock) {
    index_t positions[kBlock], probes[kBlock + kAhead], open = min(kBlock, count - first);
    for (index_t k = 0; k < open; ++k) {
      positions[k] = first + k;
      probes[k] = hash_index(keys[first + k], capacity);
    }
    // Each round reads one bucket for each key that is still open.
    while (open > 0) {
      std::fill_n(probes + open, kAhead, probes[0]);
      for (index_t k = 0; k < kAhead; ++k) all[probes[k]].prefetch();
      index_t left = 0;
      for (index_t k = 0; k < open; ++k) {
        all[probes[k + kAhead]].prefetch();
        const Bucket& bucket = all[probes[k]];
        const index_t i = positions[k], row = bucket.row_of(keys[i]);
        positions[left] = i;
        probes[left] = probes[k] + 1 == capacity ? 0 : probes[k] + 1;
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
    const index_t slot = bucket.size();
    bucket.keys[slot] = key;
    bucket.rows_after[slot] = row + 1;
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
        larger.insert(key, bucket.rows_after[i] - 1, hash_index(key, larger.capacity_));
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
    for (index_t k = 0; k < length; ++k) homes[k] = hash_index(keys[first + k], capacity_);
    for (index_t k = -kAhead; k < length; ++k) {
      buckets()[homes[k + kAhead]].prefetch();
      buckets()[next(homes[k + kAhead])].prefetch();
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

UniqueKeys::UniqueKeys(index_t count)
    : slots_(scratch({checked_mul(count, 3) + 1}, DType::int64)),
      keys_(scratch({count + 2}, DType::int64)) {
  std::fill_n(slots_.writable<index_t>(), slots_.size(), -1);
}

// With skewed keys, whether one is new cannot be predicted, so this does not branch on it.
void UniqueKeys::add(index_t* numbers, const index_t* keys, index_t count) {
  // An empty slot names known[-1], which is given each key in turn, and so ends every search.
  index_t *const slots = slots_.writable<index_t>(), *const known = keys_.writable<index_t>() + 1;
  const index_t capacity = slots_.size();
  index_t size = size_;
  for (index_t i = 0; i < count; ++i) numbers[i] = hash_index(keys[i], capacity);
  for (index_t i = 0; i < count; ++i) {
    __builtin_prefetch(slots + numbers[min(i + 16, count - 1)]);
    const index_t key = known[-1] = known[size] = keys[i];
    index_t slot = numbers[i];
    while (known[slots[slot]] != key) slot = slot + 1 == capacity ? 0 : slot + 1;
    const index_t found = slots[slot], is_new = found >> 63;  // All ones, or zero.
    numbers[i] = slots[slot] = found + (is_new & (size + 1));
    size -= is_new;
  }
  size_ = size;
}

Array number_new_keys(index_t* rows, const index_t* keys, index_t length, index_t next) {
  const index_t missing = std::count(rows, rows + length, kNoRow);
  if (missing == 0) return scratch({0}, DType::int64);
  UniqueKeys unique(missing);
  for (index_t first = 0; first < length; first += kBlock) {
    index_t positions[kBlock], wanted[kBlock], numbers[kBlock], count = 0;
    for (index_t i = first; i < min(length, first + kBlock); ++i) {
      positions[count] = i;
      wanted[count] = keys[i];
      count += rows[i] == kNoRow;
    }
    unique.add(numbers, wanted, count);
    for (index_t k = 0; k < count; ++k) rows[positions[k]] = next + numbers[k];
  }
  return unique.list();
}

}  // namespace widend::cpu
