// A table that takes any int64 as a key, and stores a row only for those that were written.
#pragma once

#include "bags/cpu/admission.h"
#include "bags/cpu/change_log.h"
#include "bags/cpu/eviction.h"

namespace widend::bags {

// Rows lie side by side: new ones go to the end, and the last ones fill the gaps of those that are
// dropped. Beyond the end, the optimizer's state is zero.
class HashedTable final : public Table {
 public:
  HashedTable(const BagsConfig& config, index_t number);

  index_t rows() const override { return index_.size(); }
  Array part(TablePart part) const override;
  std::byte* data(TablePart part) const { return blocks_[number_of(part)].data(); }
  index_t version() const override { return version_; }
  void count_write() override { ++version_; }
  TableStats stats() const override;

  Feature prepare(const Array& ids, const Array& slots, const Run& run) const override;
  void find(index_t* rows, const index_t* keys, index_t count) const override {
    index_.find(rows, keys, count);
  }

  // Replaces each kNoRow among an update's `rows` by a row after the table's last, in a stack where
  // the table starts at `first_row`. It makes room for those that are admitted, and may move rows.
  NewKeys plan_arrivals(index_t* rows, const index_t* keys, index_t length, index_t first_row,
                        index_t step);

  bool is_spilled(TablePart part) const { return blocks_[number_of(part)].spilled(); }

  // Asks the disk for the spilled parts of some rows, each less `first_row`.
  void read_ahead(std::span<const index_t> rows, index_t first_row, TablePart part) const;

  void plan_update(index_t, index_t step) override { reserve(0, step); }
  void finish_update(const TrainedRows& trained) override;
  std::function<void()> plan_edit(const TableEdit& edit, index_t steps, bool is_delta) override;

  // For loading. The first makes room for `room` keys, and returns false at one that the table has
  // already. New rows are zeros. The second is `part`, for the caller to write.
  bool add_keys(const Array& keys, index_t room);
  Array loaded_part(TablePart part);

  // For rows that were loaded without their usage: they count as written now.
  void stamp_all(index_t steps);

  // Takes the other's contents.
  void swap(HashedTable& other);

  Array ids() const override;
  Array read(TablePart part, const Array& ids) const override;
  Array rows_of_keys(const Array& keys) const;
  Array waiting() const override { return counts_keys_ ? admission_.pairs() : Array(); }
  Array totals() const override;
  bool has_changes() const override { return version_ != saved_version_; }
  TableEdit changes() const override;
  void mark_saved() override;

 private:
  enum Total { kAdmitted, kRejected, kEvicted, kClock };

  bool evicts() const { return has(TablePart::usage); }
  std::span<index_t> usage(index_t rows) const {
    return {blocks_[number_of(TablePart::usage)].as<index_t>(), static_cast<std::size_t>(rows)};
  }
  cpu::KeyIndex::Tag* tags() const { return tags_.as<cpu::KeyIndex::Tag>(); }

  // Makes room for `count` more rows, or throws.
  void reserve(index_t count, index_t step);
  void make_tags();

  // `arrivals` have their rows after the last already. These two enter them into the index, and
  // drop the rows that the settings ask for, or the given ones.
  void add_and_evict(std::span<const index_t> arrivals, index_t step);
  void add_and_drop(std::span<const index_t> arrivals, const std::vector<index_t>& dropped);

  void remove(std::span<const index_t> keys);
  void write(const TableState& rows, index_t steps, bool is_delta);

  const bool counts_keys_;
  std::array<GrowableBlock, std::size(kParts)> blocks_;
  cpu::KeyIndex index_;
  GrowableBlock tags_;  // For each row, from the first time that one may be dropped.
  bool has_tags_;
  cpu::Evictor evictor_;
  cpu::Admission admission_;
  cpu::ChangeLog log_;
  std::array<index_t, 4> totals_{};
  index_t version_ = 0, saved_version_ = 0;
};

}  // namespace widend::bags
