#include "bags/cpu/key_index.h"

#include <random>

#include "bags/common/row_bits.h"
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

constexpr index_t kTags = index_t{1} << 32;

// Threads may change buckets that are this far apart. The odds that half as many in a row are full
// are under 10^-80.
constexpr index_t kApart = 4096;

void prefetch_line(const void* address) { prefetch(static_cast<const std::byte*>(address)); }

}  // namespace

inline KeyIndex::Bucket* KeyIndex::Buckets::home(Tag tag) const {
  return &(*this)[static_cast<index_t>(static_cast<unsigned __int128>(tag) * capacity >> 32)];
}

KeyIndex::Tag KeyIndex::tag_of(index_t key) { return static_cast<Tag>(scramble(key ^ salt) >> 32); }

void KeyIndex::find(index_t* values, const index_t* keys, index_t count) const {
  if (size_ == 0) return void(std::fill_n(values, count, kNoRow));
  for (index_t first = 0; first < count; first += kBlock) {
    index_t positions[kBlock], open = min(kBlock, count - first);
    const Bucket* probes[kBlock + kAhead];
    for (index_t k = 0; k < open; ++k) {
      const Tag tag = tag_of(keys[first + k]);
      positions[k] = first + k;
      probes[k] = (tag < split_ ? &table_ : &old_)->home(tag);
    }
    // Each round reads one bucket for each key that is still open.
    while (open > 0) {
      std::fill_n(probes + open, kAhead, probes[0]);
      for (index_t k = 0; k < kAhead; ++k) prefetch_line(probes[k]);
      index_t left = 0;
      for (index_t k = 0; k < open; ++k) {
        prefetch_line(probes[k + kAhead]);
        const Bucket* bucket = probes[k];
        const index_t i = positions[k], value = bucket->value_of(keys[i]);
        positions[left] = i;
        probes[left] = bucket + 1;
        left += (value == kNoRow) & bucket->is_full();
        values[i] = value;
      }
      open = left;
    }
  }
}

template <class TagAt, class Visit>
index_t KeyIndex::for_each_home_in(TagRange range, index_t count, const TagAt& tag_at,
                                   const Visit& visit) const {
  index_t total = 0;
  for (index_t next = 0; next < count;) {
    Tag tags[kBlock + kAhead];
    index_t positions[kBlock], length = 0;
    for (; next < count && length < kBlock; ++next) {
      const Tag tag = tags[length] = tag_at(next);
      positions[length] = next;
      length += range.holds(tag);
    }
    std::fill_n(tags + length, kAhead, tags[0]);
    for (index_t k = -kAhead / 2; k < length; ++k) {
      const Tag later = tags[k + kAhead / 2];
      const Bucket* home = table_for(later).home(later);
      prefetch_line(home);
      prefetch_line(home + 1);
      if (k >= 0)
        total += visit(positions[k], table_for(tags[k]), table_for(tags[k]).home(tags[k]));
    }
  }
  return total;
}

// Each thread takes the keys of one range of tags. Those just before each range are left for last.
template <class TagAt, class Visit>
index_t KeyIndex::for_each_home(index_t count, const TagAt& tag_at, const Visit& visit) const {
  const index_t buckets = old_.capacity > 0 ? old_.capacity : table_.capacity;
  const index_t threads = min(min(thread_count(), 8), min(count / 8192, buckets / (8 * kApart)));
  if (threads < 2) return for_each_home_in({0, kTags}, count, tag_at, visit);
  const Uninterrupted whole;
  const index_t each = ceil_div(kTags, threads), margin = ceil_div(kTags * kApart, buckets);
  std::vector<Tag> tags(min(count, kMiB));
  std::atomic<index_t> total = 0;
  for (index_t first = 0; first < count; first += kMiB) {
    const index_t length = min(kMiB, count - first);
    parallel_for(length, ceil_div(length, threads), [&](index_t i, index_t end) {
      for (; i < end; ++i) tags[i] = tag_at(first + i);
    });
    for (const bool margins : {false, true}) {
      parallel_for(threads, 1, [&](index_t t, index_t) {
        const index_t end = (t + 1) * each, border = end - margin;
        total += for_each_home_in(
            margins ? TagRange{border, end} : TagRange{t * each, border}, length,
            [&](index_t i) { return tags[i]; },
            [&](index_t i, auto&&... place) { return visit(first + i, place...); });
      });
    }
  }
  return total;
}

inline index_t& KeyIndex::entry_for(const Buckets& table, Bucket* bucket, index_t key) {
  for (;; ++bucket) {
    if (bucket->value_of(key) != kNoRow) [[unlikely]] {
      return bucket->values_after[std::ranges::find(bucket->keys, key) - bucket->keys];
    }
    if (bucket->is_full()) continue;
    // The last bucket ends every search. With a secret salt, the odds of this are under 10^-40.
    if (bucket == &table[table.end() - 1]) fail(ErrorKind::runtime, "a hash table overflowed");
    const index_t slot = bucket->size();
    bucket->keys[slot] = key;
    return bucket->values_after[slot];
  }
}

inline std::pair<KeyIndex::Bucket*, int> KeyIndex::entry_with(Bucket* bucket, index_t value) {
  for (;; ++bucket) {
    int slot_after = 0;
    for (int i = 0; i < Bucket::kSize; ++i)
      slot_after += (bucket->values_after[i] == value + 1) * (i + 1);
    if (slot_after) return {bucket, slot_after - 1};
  }
}

// A search stops at a bucket that is not full, so an entry that had overflowed takes the gap.
inline void KeyIndex::erase_at(const Buckets& table, Bucket* gap, int slot) {
  for (Bucket* later = gap; later->is_full();) {
    ++later;
    unsigned movable = 0;
    for (int i = 0; i < Bucket::kSize; ++i) {
      const bool fits = table.home(tag_of(later->keys[i])) <= gap;
      movable |= static_cast<unsigned>(fits & (later->values_after[i] != 0)) << i;
    }
    if (!movable) continue;
    const int chosen = std::countr_zero(movable);
    gap->keys[slot] = later->keys[chosen];
    gap->values_after[slot] = later->values_after[chosen];
    gap = later;
    slot = chosen;
  }
  const index_t last = gap->size() - 1;
  gap->keys[slot] = gap->keys[last];
  gap->values_after[slot] = gap->values_after[last];
  gap->keys[last] = gap->values_after[last] = 0;
}

// Both tables are gone through from front to back, so the old one is freed as the new one fills.
void KeyIndex::move_up_to(index_t target) {
  const auto scaled = [&](index_t bucket) {
    return kLine * min(table_.end(), static_cast<index_t>(static_cast<unsigned __int128>(bucket) *
                                                          table_.capacity / old_.capacity));
  };
  const auto move_stretch = [&](index_t first, index_t last) {
    table_.block.touch(scaled(first), scaled(last));
    for (const Bucket& bucket : std::span(&old_[first], last - first)) {
      for (index_t i = 0, size = bucket.size(); i < size; ++i) {
        const index_t key = bucket.keys[i];
        entry_for(table_, table_.home(tag_of(key)), key) = bucket.values_after[i];
      }
    }
  };
  const Uninterrupted whole;
  if (target >= old_.capacity) target = old_.end();
  while (moved_ < target) {
    // It stops after a bucket that is not full, since no key has overflowed from there.
    index_t last = min(target, moved_ + max(4 * kApart, old_.capacity / 64));
    while (old_[last - 1].is_full()) ++last;
    if (last >= old_.capacity) last = target = old_.end();
    const index_t stretches = ceil_div(last - moved_, kApart);
    for (const index_t parity : {0, 1}) {
      parallel_for((stretches + 1 - parity) / 2, 1, [&](index_t pair, index_t) {
        const index_t first = moved_ + (2 * pair + parity) * kApart;
        move_stretch(first, min(last, first + kApart));
      });
    }
    moved_ = last;
    old_.block.drop_before(moved_ * kLine);
  }
  if (moved_ < old_.end()) {
    split_ = static_cast<index_t>(
        ((static_cast<unsigned __int128>(moved_) << 32) + old_.capacity - 1) / old_.capacity);
    return;
  }
  Buckets().swap(old_);
  split_ = kTags;
  moved_ = 0;
}

void KeyIndex::reserve(index_t count) {
  for (Buckets* own : {&table_, &old_}) own->block.grow(own->end() * kLine);
  if (count > table_.capacity * 3) {
    if (old_.capacity > 0) move_up_to(old_.end());
    Buckets larger;
    larger.capacity = max(64, checked_mul(max(count, table_.capacity * 31 / 10), 7) / 15);
    larger.block.grow(checked_mul(larger.end(), kLine));
    old_.swap(table_);
    table_.swap(larger);
    split_ = old_.capacity > 0 ? 0 : kTags;
    if (old_.capacity == 0) table_.block.touch(0, table_.end() * kLine);
  }
  // The move starts at three keys for each old bucket, and ends by 3.2.
  if (old_.capacity > 0) move_up_to(checked_mul(count - 3 * old_.capacity, 5));
}

bool KeyIndex::append(std::span<const index_t> keys) {
  const index_t added = for_each_home(
      std::ssize(keys), [&](index_t i) { return tag_of(keys[i]); },
      [&, first = size_](index_t i, const Buckets& table, Bucket* home) {
        return std::exchange(entry_for(table, home, keys[i]), first + i + 1) == 0;
      });
  size_ += added;
  return added == std::ssize(keys);
}

void KeyIndex::assign(std::span<const index_t> keys, const index_t* values) {
  size_ += for_each_home(
      std::ssize(keys), [&](index_t i) { return tag_of(keys[i]); },
      [&](index_t i, const Buckets& table, Bucket* home) {
        return std::exchange(entry_for(table, home, keys[i]), values[i] + 1) == 0;
      });
}

void KeyIndex::add_shifted(std::span<const index_t> keys, index_t shift) {
  size_ += for_each_home(
      std::ssize(keys), [&](index_t i) { return tag_of(keys[i] + shift); },
      [&](index_t i, const Buckets& table, Bucket* home) {
        return std::exchange(entry_for(table, home, keys[i] + shift), 1) == 0;
      });
}

void KeyIndex::erase(std::span<const index_t> keys) {
  size_ -= for_each_home(
      size_ > 0 ? std::ssize(keys) : 0, [&](index_t i) { return tag_of(keys[i]); },
      [&](index_t i, const Buckets& table, Bucket* bucket) {
        while (bucket->value_of(keys[i]) == kNoRow && bucket->is_full()) ++bucket;
        if (bucket->value_of(keys[i]) == kNoRow) return false;
        erase_at(table, bucket,
                 static_cast<int>(std::ranges::find(bucket->keys, keys[i]) - bucket->keys));
        return true;
      });
}

void KeyIndex::keys_of(index_t* keys, std::span<const index_t> rows, const Tag* tags) const {
  for_each_home(
      std::ssize(rows), [&](index_t i) { return tags[rows[i]]; },
      [&](index_t i, const Buckets&, Bucket* home) {
        const auto [bucket, slot] = entry_with(home, rows[i]);
        keys[i] = bucket->keys[slot];
        return true;
      });
}

void KeyIndex::take(index_t* keys, std::span<const index_t> rows, const Tag* tags) {
  size_ -= for_each_home(
      std::ssize(rows), [&](index_t i) { return tags[rows[i]]; },
      [&](index_t i, const Buckets& table, Bucket* home) {
        const auto [bucket, slot] = entry_with(home, rows[i]);
        keys[i] = bucket->keys[slot];
        erase_at(table, bucket, slot);
        return true;
      });
}

void KeyIndex::renumber(std::span<const index_t> rows, const index_t* new_rows, const Tag* tags) {
  for_each_home(
      std::ssize(rows), [&](index_t i) { return tags[rows[i]]; },
      [&](index_t i, const Buckets&, Bucket* home) {
        const auto [bucket, slot] = entry_with(home, rows[i]);
        bucket->values_after[slot] = new_rows[i] + 1;
        return true;
      });
}

void KeyIndex::Buckets::swap(Buckets& other) {
  block.swap(other.block);
  std::swap(capacity, other.capacity);
}

void KeyIndex::swap(KeyIndex& other) {
  table_.swap(other.table_);
  old_.swap(other.old_);
  std::swap(split_, other.split_);
  std::swap(moved_, other.moved_);
  std::swap(size_, other.size_);
}

Array array_of(std::span<const index_t> list) {
  const Array copy = scratch({std::ssize(list)}, DType::int64);
  std::ranges::copy(list, copy.writable<index_t>());
  return copy;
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
