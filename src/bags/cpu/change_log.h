// Which rows of a table have been written, and which keys removed, since it was last saved.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "memory/growable_block.h"

namespace widend::cpu {

// Each row has two bits. The written rows' keys are listed too, so that finding a few takes no
// scan. Once they are a sixteenth of the table a scan is cheap enough, and the list is dropped.
class ChangeLog {
 public:
  // It notes nothing until the first `restart`.
  bool is_on() const { return is_on_; }
  void restart();

  // Makes room for a table of that many rows, or throws.
  void reserve(index_t rows);

  bool is_written(index_t row) const { return flags(row) & kWritten; }

  // `is_new` says that the saved table lacks the key, whose removal then need not be listed.
  void note_written(index_t row, index_t key, bool is_new = false);
  void note_removed(index_t row, index_t key);
  void move(index_t from, index_t to);
  void forget(index_t row) { set(row, 0); }

  // For a table whose keys are its rows. Each of `rows` is shifted first.
  void note_rows(std::span<const index_t> rows, index_t shift);
  std::vector<index_t> written_rows() const;

  // Null if the list was dropped. A key may have been removed since, and be there twice.
  const std::deque<index_t>* written() const { return is_listed_ ? &written_ : nullptr; }
  const std::deque<index_t>& removed() const { return removed_; }

  index_t bytes() const {
    return flags_.size() + 8 * (std::ssize(written_) + std::ssize(removed_));
  }
  void swap(ChangeLog& other);

 private:
  static constexpr int kWritten = 1, kNew = 2;

  int flags(index_t row) const {
    return row < rows_ ? flags_.as<std::uint8_t>()[row / 4] >> row % 4 * 2 & 3 : 0;
  }
  void set(index_t row, int bits);

  GrowableBlock flags_;
  std::deque<index_t> written_, removed_;
  index_t rows_ = 0;
  bool is_on_ = false, is_listed_ = true;
};

}  // namespace widend::cpu
