// Choosing the rows that a growing table drops, by a capacity or a time to live.
#pragma once

#include "bags/cpu/min_tree.h"
#include "core/function_ref.h"
#include "widend/bags.h"

namespace widend::cpu {

// Each row has a usage, whose bits docs/tables.md gives, and the least goes first. Rows of equal
// usage go together, so the choice does not depend on where rows lie, and survives a save.
class Evictor {
 public:
  explicit Evictor(const TableSettings& settings);

  // Makes room for `rows` in all, or throws. `usage` is that of the rows so far.
  void reserve(std::span<const index_t> usage, index_t rows, index_t step);

  // The usage has been written behind its back.
  void invalidate() { is_stale_ = true; }

  // Advances a table's clock for an update, or for some rows of an upsert. Returns the usage of a
  // row that is written now and has never occurred.
  index_t tick(index_t& clock, index_t step) const;

  // The usage of a row that is written at `now`, and occurs that many more times.
  index_t after_use(index_t usage, index_t now, index_t occurrences) const {
    if (!by_frequency_) return now;
    const index_t count = max(usage >> kCountShift, 0) + min(occurrences, kMostOccurrences);
    return min(count, kMostOccurrences) << kCountShift | now;
  }

  // Call the first before a row's usage rises, and the second for any other change. Then `refresh`.
  void will_raise(std::span<const index_t> usage, index_t row) {
    if (order_.is_least_of_leaf(usage, row) || (has_ages() && ages_.is_least_of_leaf(usage, row)))
      note_change(row);
  }
  void note_change(index_t row) {
    const index_t leaf = row / MinTree::kFanOut;
    if (changed_.empty() || changed_.back() != leaf) changed_.push_back(leaf);
  }
  void refresh(std::span<const index_t> usage);

  // The rows that must go after `step`, whose usage it overwrites. keys_of(keys, rows) sets the
  // keys of some ascending rows.
  using KeysOf = FunctionRef<void(index_t*, std::span<const index_t>)>;
  std::vector<index_t> choose(std::span<index_t> usage, index_t step, KeysOf keys_of);

  index_t bytes() const { return order_.bytes() + ages_.bytes(); }
  void swap(Evictor& other);

 private:
  static constexpr int kCountShift = 39;
  static constexpr index_t kMostOccurrences = (1 << 24) - 2;

  bool has_ages() const { return by_frequency_ && ttl_ > 0; }
  int step_shift() const { return by_frequency_ ? 6 : 24; }

  const index_t capacity_, ttl_;
  const bool by_frequency_;
  MinTree order_, ages_;  // The second leaves the count out.
  std::vector<index_t> changed_;
  bool is_stale_ = false;
};

}  // namespace widend::cpu
