#include "bags/cpu/change_log.h"

#include <algorithm>

namespace widend::cpu {

void ChangeLog::restart() {
  ChangeLog fresh;
  swap(fresh);
  is_on_ = true;
}

void ChangeLog::reserve(index_t rows) {
  if (!is_on_) return;
  flags_.grow(ceil_div(rows, 4));
  rows_ = max(rows_, rows);
}

void ChangeLog::set(index_t row, int bits) {
  const int change = bits ^ flags(row);
  if (change)
    flags_.as<std::uint8_t>()[row / 4] ^= static_cast<std::uint8_t>(change << row % 4 * 2);
}

void ChangeLog::note_written(index_t row, index_t key, bool is_new) {
  if (!is_on_ || is_written(row)) return;
  set(row, kWritten | (is_new ? kNew : 0));
  if (!is_listed_) return;
  written_.push_back(key);
  if (std::ssize(written_) <= rows_ / 16) return;
  is_listed_ = false;
  written_.clear();
}

void ChangeLog::note_removed(index_t row, index_t key) {
  if (is_on_ && !(flags(row) & kNew)) removed_.push_back(key);
}

void ChangeLog::move(index_t from, index_t to) { set(to, flags(from)); }

void ChangeLog::note_rows(std::span<const index_t> rows, index_t shift) {
  for (index_t row : rows) note_written(row + shift, row + shift);
}

std::vector<index_t> ChangeLog::written_rows() const {
  std::vector<index_t> rows(written_.begin(), written_.end());
  std::ranges::sort(rows);
  for (index_t row = 0; !is_listed_ && row < rows_; ++row) {
    if (is_written(row)) rows.push_back(row);
  }
  return rows;
}

void ChangeLog::swap(ChangeLog& other) {
  flags_.swap(other.flags_);
  written_.swap(other.written_);
  removed_.swap(other.removed_);
  std::swap(rows_, other.rows_);
  std::swap(is_on_, other.is_on_);
  std::swap(is_listed_, other.is_listed_);
}

}  // namespace widend::cpu
