#include "bags/cpu/mapped_table.h"

#include <cstring>

#include "bags/cpu/saved_index.h"
#include "device/cpu/cpu_device.h"

namespace widend::bags {

MappedTable::MappedTable(const BagsConfig& config, index_t number, const MappedRows& saved)
    : Table(config, number, /*keyed=*/true),
      saved_(saved),
      saved_rows_(saved.ids.size()),
      is_growing_(config.tables[number].rows == kGrowing),
      private_(config, number) {}

TableStats MappedTable::stats() const {
  TableStats stats = private_.stats();
  stats.rows = rows();
  stats.bytes += hidden_.size();
  for (const Array& own : {saved_.ids, saved_.weights, saved_.usage, saved_.buckets, saved_.index})
    stats.bytes += own ? own.bytes() : 0;
  return stats;
}

void MappedTable::find(index_t* rows, const index_t* keys, index_t count) const {
  cpu::find_saved(rows, keys, count, saved_);
  if (hidden_count_ == 0 && private_.rows() == 0) return;
  constexpr index_t kIds = 1024;
  for (index_t start = 0; start < count; start += kIds) {
    index_t own[kIds];
    const index_t length = min(kIds, count - start);
    private_.find(own, keys + start, length);
    for (index_t k = 0; k < length; ++k) {
      index_t& row = rows[start + k];
      row = own[k] != kNoRow                  ? saved_rows_ + own[k]
            : row == kNoRow || is_hidden(row) ? kNoRow
                                              : row;
    }
  }
}

Feature MappedTable::prepare(const Array& ids, const Array& slots, const Run& run) const {
  find_slots(slots, ids, run.first, run.last);
  const index_t bytes = row_bytes(TablePart::weights), *rows = slots.data<index_t>() + run.first;
  if (saved_rows_ > 0) {
    saved_.weights.storage().will_read_scattered(run.last - run.first, bytes, [&](index_t i) {
      return saved_.weights.data() + IdRule{saved_rows_}.clipped(rows[i]) * bytes;
    });
  }
  Feature feature = feature_of(saved_.weights.data(), saved_rows_, run);
  feature.more = private_.data(TablePart::weights);
  return feature;
}

std::function<void()> MappedTable::plan_edit(const TableEdit& edit, index_t steps, bool is_delta) {
  std::vector<index_t> rows;
  for (const Array& list : {edit.removed, edit.written.ids}) {
    const std::span keys = cpu::span_of(list);
    const index_t first = std::ssize(rows);
    rows.resize(first + keys.size());
    cpu::find_saved(rows.data() + first, keys.data(), std::ssize(keys), saved_);
  }
  std::erase(rows, kNoRow);
  if (!rows.empty()) hidden_.grow(ceil_div(saved_rows_, 8));
  TableEdit own = edit;
  if (edit.drops_other_rows) own.removed = private_.ids();
  return [this, rows = std::move(rows), hides_all = edit.drops_other_rows,
          change = private_.plan_edit(own, steps, is_delta)] {
    change();
    if (hides_all) hidden_count_ = saved_rows_;
    for (index_t row : rows) {
      if (is_hidden(row)) continue;
      hidden_.as<std::uint8_t>()[row / 8] |= static_cast<std::uint8_t>(1 << row % 8);
      ++hidden_count_;
    }
  };
}

Array MappedTable::ids() const {
  const Array list = cpu::scratch({rows()}, DType::int64);
  index_t *const first = list.writable<index_t>(), *next = first;
  for (index_t row = 0; row < saved_rows_; ++row) {
    if (!is_hidden(row)) *next++ = saved_.ids.data<index_t>()[row];
  }
  std::ranges::copy(cpu::span_of(private_.ids()), next);
  if (!is_growing_) std::sort(first, first + rows());
  return list;
}

Array MappedTable::read(TablePart part, const Array& ids) const {
  const Spec spec = spec_of(part, ids.size());
  const Array out = cpu::scratch(spec.shape, spec.dtype),
              slots = cpu::scratch(ids.shape(), DType::int64);
  find_slots(slots, ids, 0, ids.size());
  const std::byte* saved = (part == TablePart::usage ? saved_.usage : saved_.weights).data();
  const index_t bytes = row_bytes(part);
  std::byte* next = out.writable();
  for (index_t row : cpu::span_of(slots)) {
    if (row == kNoRow) fail(ErrorKind::value, "the mapped checkpoint's index lacks one of its ids");
    std::memcpy(
        std::exchange(next, next + bytes),
        row < saved_rows_ ? saved + row * bytes : private_.data(part) + (row - saved_rows_) * bytes,
        bytes);
  }
  return out;
}

TableEdit MappedTable::changes() const {
  const Array none = cpu::array_of({});
  return {{.ids = none, .totals = totals()}, is_growing_ ? none : Array()};
}

}  // namespace widend::bags
