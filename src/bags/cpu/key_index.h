// Numbering keys in order of arrival: those of a growing table, and those of one batch.
#pragma once

#include <span>

#include "memory/growable_block.h"
#include "widend/array.h"

namespace widend::cpu {

// A hash table whose buckets are cache lines of four entries. A full bucket overflows into the
// next. It is between 54% and 75% full, which makes at most 30 bytes for each key.
class KeyIndex {
 public:
  index_t size() const { return size_; }

  // Sets each key's row, or kNoRow. It runs on the calling thread.
  void find(index_t* rows, const index_t* keys, index_t count) const;

  // Makes room for `count` keys in all. Throws, changing nothing, if memory could not hold them.
  void reserve(index_t count);

  // Gives the next rows to keys for which there is room. Returns the position of the first that it
  // had already, and stops there; or their number.
  index_t add(std::span<const index_t> keys);

  void swap(KeyIndex& other) {
    block_.swap(other.block_);
    std::swap(capacity_, other.capacity_);
    std::swap(size_, other.size_);
  }

  // Each row's key.
  Array keys() const;

 private:
  struct Bucket;

  Bucket* buckets() const { return reinterpret_cast<Bucket*>(block_.data()); }
  index_t next(index_t bucket) const { return bucket + 1 == capacity_ ? 0 : bucket + 1; }

  // Returns false if the key is there already.
  bool insert(index_t key, index_t row, index_t home);

  GrowableBlock block_;
  index_t capacity_ = 0;  // In buckets.
  index_t size_ = 0;
};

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
