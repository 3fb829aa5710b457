// A table whose ids are its rows, on any device.
#pragma once

#include "bags/common/table.h"
#include "bags/cpu/change_log.h"
#include "bags/cpu/key_index.h"

namespace widend::bags {

class FixedTable final : public Table {
 public:
  // Table `number` of `config`, with its initial values unless it is `blank`.
  FixedTable(const BagsConfig& config, index_t number, bool blank);

  void share_weights(const Array& weights) { arrays_[0] = weights; }

  index_t rows() const override { return arrays_[0].shape()[0]; }
  Array part(TablePart part) const override { return arrays_[number_of(part)]; }
  index_t version() const override { return arrays_[0].version(); }
  void count_write() override { arrays_[0].storage().count_write(); }
  Feature prepare(const Array& ids, const Array& slots, const Run& run) const override;

  void plan_update(index_t count, index_t step) override;
  void finish_update(const TrainedRows& trained) override;
  std::function<void()> plan_edit(const TableEdit& edit, index_t steps, bool is_delta) override;

  Array ids() const override;
  Array read(TablePart part, const Array& ids) const override;
  bool has_changes() const override { return is_written_ || version() != known_version_; }
  TableEdit changes() const override;
  void mark_saved() override;

 private:
  // For those of some ascending rows that are this table's, which starts at `first_row`.
  void note_written(const Array& rows, index_t first_row);

  const bool is_on_host_, is_lazy_;
  std::array<Array, std::size(kParts)> arrays_;

  // The rows written since the last save. In a lazy table each would cost the log a page, and a GPU
  // would have to be waited for, so those have a set and a byte for each row.
  cpu::ChangeLog log_;
  std::optional<cpu::KeyIndex> scattered_;
  Array marks_;
  bool is_written_ = false;
  index_t known_version_ = 0;  // Any other means that the user has written to the array itself.
};

}  // namespace widend::bags
