#include "cpu/key_index.h"

#include <random>

#include "cpu/cpu_device.h"
#include "cpu/prefetch.h"

namespace widend::cpu {
namespace {

// Drawn for each process, so that no set of keys is always slow. No result depends on it.
const std::uint64_t salt = std::uint64_t{std::random_device()()} << 32 | std::random_device()();

// A place in [0, count). Places keep their order when `count` changes.
index_t place_of(index_t key, index_t count) {
  return static_cast<index_t>(static_cast<unsigned __int128>(scramble(key ^ salt)) * count >> 64);
}

}  // namespace

inline index_t KeyIndex::home(index_t key) const { return place_of(key, capacity_); }

inline KeyIndex::Entry& KeyIndex::probe(index_t key, index_t at) const {
  Entry* const all = entries();
  while (all[at].row_after != 0 && all[at].key != key) at = at + 1 == capacity_ ? 0 : at + 1;
  return all[at];
}

// Calls visit(i, the entry that has key i or would get it) for as long as that returns true.
template <class Visit>
void KeyIndex::walk(const index_t* keys, index_t count, const Visit& visit) const {
  constexpr index_t kAhead = 32;
  index_t homes[kAhead];
  const auto ask_for = [&](index_t i) {
    homes[i % kAhead] = home(keys[i]);
    const auto* line = reinterpret_cast<const std::byte*>(entries() + homes[i % kAhead]);
    prefetch(line);
    prefetch(line + kLine);
  };
  for (index_t i = 0; i < lesser(kAhead, count); ++i) ask_for(i);
  for (index_t i = 0; i < count; ++i) {
    const index_t at = homes[i % kAhead];
    if (i + kAhead < count) ask_for(i + kAhead);
    if (!visit(i, probe(keys[i], at))) return;
  }
}

void KeyIndex::find(index_t* rows, const index_t* keys, index_t count) const {
  if (size_ == 0) return void(std::fill_n(rows, count, kNoRow));
  walk(keys, count, [=](index_t i, const Entry& entry) {
    rows[i] = entry.row_after - 1;
    return true;
  });
}

void KeyIndex::reserve(index_t count) {
  if (count <= capacity_ / 4 * 3) return;
  KeyIndex larger;
  larger.capacity_ = greater(256, checked_mul(count, 28) / 15);
  larger.block_.grow(checked_mul(larger.capacity_, sizeof(Entry)));
  // Both tables are gone through from front to back, so the old one is freed as the new one fills.
  constexpr index_t kBlock = 1024;
  for (index_t first = 0; first < capacity_; first += kBlock) {
    Entry used[kBlock];
    index_t found = 0;
    for (index_t at = first; at < lesser(capacity_, first + kBlock); ++at) {
      used[found] = entries()[at];
      found += used[found].row_after != 0;
    }
    for (index_t i = 0; i < found; ++i)
      larger.probe(used[i].key, larger.home(used[i].key)) = used[i];
    block_.drop_before(first * sizeof(Entry));
  }
  block_.swap(larger.block_);
  capacity_ = larger.capacity_;
}

index_t KeyIndex::add(std::span<const index_t> keys) {
  const index_t before = size_;
  walk(keys.data(), std::ssize(keys), [&](index_t i, Entry& entry) {
    if (entry.row_after != 0) return false;
    entry = {keys[i], ++size_};
    return true;
  });
  return size_ - before;
}

Array KeyIndex::keys() const {
  const Array list = scratch({size_}, DType::int64);
  index_t* keys = list.writable<index_t>();
  parallel_for(capacity_, grain_for(64), [&](index_t first, index_t last) {
    for (const Entry& entry : std::span(entries() + first, last - first)) {
      if (entry.row_after != 0) keys[entry.row_after - 1] = entry.key;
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
    for (index_t i = block; i < lesser(length, block + 128); ++i) {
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
