// What a sparse array's handles share, and the lock under which it is changed.
#pragma once

#include <optional>
#include <vector>

#include "core/critical_section.h"
#include "core/storage.h"
#include "widend/array.h"

namespace widend {

// A row_sparse array's rows in the order of their arrival, so that a new one moves none of them.
// A copy is a snapshot: rows that arrive later take slots that it does not name.
struct RowTable {
  // An index of consecutive slots: rows[i], which ascend, have the slots first + offsets[i].
  struct Run {
    index_t first;
    Array rows, offsets;  // Without `offsets`, the slots ascend too.
  };

  Array values, rows;     // What each slot holds. Both may have room beyond `count` slots.
  index_t count = 0;      // How many rows are stored.
  std::vector<Run> runs;  // Each is several times as long as the next, so they are few.

  bool is_sorted() const { return runs.size() == 1 && !runs[0].offsets; }

  // Stores zeros for ascending rows below `extent` that it lacks, in the slots from `count` on.
  // Over many calls, the time follows the new rows.
  void append(const Array& added, index_t extent);
};

// `Array::storage` of a sparse array.
class SparseStorage : public Storage {
 public:
  SparseStorage(SparseParts parts, index_t extent);

  // If rows have been appended since the last call, this sorts and copies them all.
  SparseParts parts();
  void replace(SparseParts parts);

  // The same for a row_sparse array, without sorting.
  RowTable rows() const;
  void replace(RowTable table);

 private:
  struct Contents {
    SparseParts parts;
    std::optional<RowTable> unsorted;  // If it is there, `parts` is empty.
  };

  void exchange(Contents contents);

  const index_t extent_;
  Contents contents_;  // Guarded by LockId::sparse_parts.
};

inline SparseStorage& sparse_storage(const Array& sparse) {
  return static_cast<SparseStorage&>(sparse.storage());
}

// Held from reading a sparse array's contents until they are replaced, or one of two writers would
// lose its rows. Readers do not wait for it, and a thread may hold it several times.
//
// All arrays share it, so it cannot be taken in the wrong order. Its holder is in a
// CriticalSection.
class SparseWriteLock {
 public:
  explicit SparseWriteLock(bool needed = true) {
    if (needed) acquire();
  }
  SparseWriteLock(const SparseWriteLock&) = delete;
  ~SparseWriteLock() {
    if (held_) release();
  }

 private:
  void acquire();
  static void release();

  std::optional<CriticalSection> held_;
};

// Whether a call reads a sparse array that it also writes.
bool replaces_sparse_parts(Arrays inputs, Arrays outs);

}  // namespace widend
