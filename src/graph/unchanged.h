// Knowing that some arrays still have the values from which something was worked out.
#pragma once

#include "core/critical_section.h"
#include "core/storage.h"
#include "widend/array.h"

namespace widend {

// Whether each write to a dense array passes through this library, which counts it.
inline bool counts_its_writes(const Array& array) {
  const Storage& storage = array.storage();
  return storage.loans == 0 && !storage.is_shared() && !storage.was_aliased;
}

// Make it before reading the arrays.
class Snapshot {
 public:
  explicit Snapshot(Arrays arrays) {
    for (const Array& array : arrays)
      entries_.push_back({array.detached(), array.version(), array.storage().loans_ever});
    // A write is counted as it begins, so one that is under way would go unnoticed.
    is_whole_ = !CriticalSection::is_open_anywhere();
  }

  bool is_of(Arrays arrays) const {
    return is_whole_ &&
           std::ranges::equal(entries_, arrays, [](const Entry& old, const Array& now) {
             return now.same_elements(old.array) && now.shape() == old.array.shape() &&
                    now.version() == old.version && now.storage().loans_ever == old.loans &&
                    counts_its_writes(now);
           });
  }

 private:
  struct Entry {
    Array array;
    index_t version, loans;
  };

  std::vector<Entry> entries_;
  bool is_whole_;
};

// What the threads that run a graph share. They replace it whole.
template <class T>
class Latest {
 public:
  std::shared_ptr<const T> get() const {
    const auto guard = lock(LockId::graph);
    return value_;
  }
  // The old value is freed after the lock is.
  void set(std::shared_ptr<const T> value) const {
    const auto guard = lock(LockId::graph);
    value_.swap(value);
  }

 private:
  mutable std::shared_ptr<const T> value_;
};

}  // namespace widend
