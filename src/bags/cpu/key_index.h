// Hash tables of keys: one that lasts, and one that numbers the keys of a batch.
#pragma once

#include <span>

#include "memory/growable_block.h"
#include "widend/array.h"

namespace widend::cpu {

// Gives keys values of at least 0. Its buckets are cache lines of four entries, and a full one
// overflows into the next. It is between 54% and 80% full, which makes at most 30 bytes for each
// key. It grows by moving to a larger table a stretch at a time, so no call rehashes it all.
class KeyIndex {
 public:
  // As much of a key's hash as places it. With its value, that finds an entry without the key.
  using Tag = std::uint32_t;
  static Tag tag_of(index_t key);

  index_t size() const { return size_; }
  index_t bytes() const { return table_.block.size() + old_.block.size(); }

  // Sets each key's value, or kNoRow. It runs on the calling thread.
  void find(index_t* values, const index_t* keys, index_t count) const;

  // Makes room for `count` keys in all. Throws, changing no entry, if memory could not hold them.
  void reserve(index_t count);

  // These need that room. The first gives the keys the values size(), size() + 1 and so on, and
  // returns false if it had one already. The last gives each key plus `shift` some value.
  bool append(std::span<const index_t> keys);
  void assign(std::span<const index_t> keys, const index_t* values);
  void add_shifted(std::span<const index_t> keys, index_t shift);

  // Keys that it lacks are skipped.
  void erase(std::span<const index_t> keys);

  // For an index whose values are distinct rows, and whose keys have the tags tags[row]. The first
  // two set each row's key, and the second erases it.
  void keys_of(index_t* keys, std::span<const index_t> rows, const Tag* tags) const;
  void take(index_t* keys, std::span<const index_t> rows, const Tag* tags);
  void renumber(std::span<const index_t> rows, const index_t* new_rows, const Tag* tags);

  // Calls visit(key, value), in an order that differs between processes.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each_in(0, buckets(), visit);
  }

  // The same for a range of the buckets, so that threads can share the work.
  index_t buckets() const { return table_.end() + old_.end() - moved_; }
  template <class Visit>
  void for_each_in(index_t first, index_t last, const Visit& visit) const {
    for (index_t at = first; at < last; ++at) {
      const Bucket& bucket = at < table_.end() ? table_[at] : old_[at - table_.end() + moved_];
      for (index_t i = 0, size = bucket.size(); i < size; ++i)
        visit(bucket.keys[i], bucket.values_after[i] - 1);
    }
  }

  void swap(KeyIndex& other);

 private:
  // It fills from the front. Nothing here branches on what it holds, which would be unpredictable.
  struct alignas(64) Bucket {
    static constexpr int kSize = 4;

    index_t keys[kSize];
    index_t values_after[kSize];  // One more than the value, so that zeros are an empty entry.

    bool is_full() const { return values_after[kSize - 1] != 0; }

    index_t size() const {
      index_t used = 0;
      for (index_t after : values_after) used += after != 0;
      return used;
    }

    index_t value_of(index_t key) const {
      index_t found = 0;
      for (int i = 0; i < kSize; ++i) found |= values_after[i] & -index_t{keys[i] == key};
      return found - 1;
    }
  };

  // Overflow does not wrap around, but runs into a few more buckets.
  struct Buckets {
    static constexpr index_t kOverflow = 64;

    GrowableBlock block;
    index_t capacity = 0;

    index_t end() const { return capacity > 0 ? capacity + kOverflow : 0; }
    Bucket& operator[](index_t i) const { return block.as<Bucket>()[i]; }
    Bucket* home(Tag tag) const;
    void swap(Buckets& other);
  };

  const Buckets& table_for(Tag tag) const { return tag < split_ ? table_ : old_; }

  struct TagRange {
    index_t first, end;

    bool holds(Tag tag) const { return (tag >= first) & (tag < end); }
  };

  // Calls visit(i, table, home bucket) for each i, well after it has prefetched that bucket, and
  // counts the calls that return true. Those for one tag are made in order, on one thread.
  template <class TagAt, class Visit>
  index_t for_each_home(index_t count, const TagAt& tag_at, const Visit& visit) const;
  template <class TagAt, class Visit>
  index_t for_each_home_in(TagRange range, index_t count, const TagAt& tag_at,
                           const Visit& visit) const;

  // Returns the key's value after, which is 0 in a new entry.
  static index_t& entry_for(const Buckets& table, Bucket* home, index_t key);
  static std::pair<Bucket*, int> entry_with(Bucket* home, index_t value);
  static void erase_at(const Buckets& table, Bucket* bucket, int slot);
  void move_up_to(index_t bucket);

  // While it grows, the keys whose tags are from `split_` on are still in the old table, from
  // bucket `moved_` on.
  Buckets table_, old_;
  index_t split_ = index_t{1} << 32, moved_ = 0;
  index_t size_ = 0;
};

// A copy of a list.
Array array_of(std::span<const index_t> list);

inline std::span<const index_t> span_of(const Array& list) {
  return list ? std::span(list.data<index_t>(), list.size()) : std::span<const index_t>();
}

// Numbers the distinct keys of one batch. It lives too briefly to repay what KeyIndex does to save
// memory: it never grows, and looks a key up and adds it in one probe.
class UniqueKeys {
 public:
  // For `count` keys in all, repeats included.
  explicit UniqueKeys(index_t count);

  // Sets each key's number, which is its position in `list`.
  void add(index_t* numbers, const index_t* keys, index_t count);

  Array list() const { return keys_.rows(1, size_ + 1); }

 private:
  const Array slots_, keys_;
  index_t size_ = 0;
};

// Replaces each kNoRow among `rows` by `next` or a later number, the same for equal keys, and
// returns the keys so numbered.
Array number_new_keys(index_t* rows, const index_t* keys, index_t length, index_t next);

}  // namespace widend::cpu
