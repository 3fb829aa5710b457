// A table with ids whose rows stay in a checkpoint. Deltas hide some, and add rows of their own.
#pragma once

#include "bags/cpu/hashed_table.h"

namespace widend::bags {

// Rows are numbered through the file's, and then through the private ones.
class MappedTable final : public Table {
 public:
  MappedTable(const BagsConfig& config, index_t number, const MappedRows& saved);

  index_t rows() const override { return saved_rows_ - hidden_count_ + private_.rows(); }
  Array part(TablePart) const override { return {}; }
  index_t version() const override { return private_.version(); }
  TableStats stats() const override;

  Feature prepare(const Array& ids, const Array& slots, const Run& run) const override;
  void find(index_t* rows, const index_t* keys, index_t count) const override;
  std::function<void()> plan_edit(const TableEdit& edit, index_t steps, bool is_delta) override;

  Array ids() const override;
  Array read(TablePart part, const Array& ids) const override;
  Array totals() const override { return is_growing_ ? private_.totals() : Array(); }
  TableEdit changes() const override;

 private:
  bool is_hidden(index_t row) const {
    return hidden_count_ > 0 &&
           (hidden_count_ == saved_rows_ || (hidden_.as<std::uint8_t>()[row / 8] >> row % 8 & 1));
  }

  const MappedRows saved_;
  const index_t saved_rows_;
  const bool is_growing_;  // Or else it is a lazy table.
  GrowableBlock hidden_;   // A bit for each saved row.
  index_t hidden_count_ = 0;
  HashedTable private_;
};

}  // namespace widend::bags
