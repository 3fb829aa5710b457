// Counting the occurrences of keys that have no row yet.
#pragma once

#include <deque>

#include "bags/common/table.h"
#include "bags/cpu/key_index.h"

namespace widend::cpu {

// The counts are exact, and a key's ends when it gets its row. Once too many keys wait, further
// ones are admitted at once.
class Admission {
 public:
  explicit Admission(const TableSettings& settings)
      : admit_after_(settings.admit_after), capacity_(settings.capacity) {}

  // Given the keys and their occurrences `now`, decides for a table of `rows` rows, and puts the
  // admitted keys first. Returns each key's new position.
  std::vector<index_t> plan(bags::NewKeys& arrivals, index_t rows);
  void commit(const bags::NewKeys& arrivals);

  // Makes room for that many more keys, or throws.
  void reserve(index_t count) { counts_.reserve(counts_.size() + count); }

  void forget(std::span<const index_t> keys);

  // Pairs, as in TableEdit.
  void assign(const Array& pairs);
  Array pairs() const;

  void list_changes(TableEdit& edit) const;
  void mark_saved();

  index_t bytes() const { return counts_.bytes() + 8 * std::ssize(changed_); }
  void swap(Admission& other);

 private:
  void note(std::span<const index_t> keys);

  const index_t admit_after_, capacity_;
  KeyIndex counts_;

  // The keys whose counts have changed since the last save, until it is cheaper to save all.
  std::deque<index_t> changed_;
  bool is_listed_ = false;
};

}  // namespace widend::cpu
