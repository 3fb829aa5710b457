#include "bags/cpu/hashed_table.h"

#include <cstring>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/prefetch.h"
#include "device/transfer.h"

namespace widend::bags {
namespace {

using cpu::array_of;
using cpu::KeyIndex;
using cpu::span_of;

// An upsert gives this many rows one usage. More would have to be evicted all at once.
constexpr index_t kRowsPerTick = 1 << 14;

// Copies row from(i) of one matrix to row to(i) of another, or zeros if that one is null.
template <class To, class From>
void copy_rows(std::byte* target, const To& to, const std::byte* source, const From& from,
               index_t count, index_t bytes) {
  const index_t ahead = min(32, cpu::rows_ahead(max(bytes, 1)));
  parallel_for(bytes > 0 ? count : 0, grain_for(2 * bytes + 32), [&](index_t i, index_t end) {
    for (; i < end; ++i) {
      cpu::prefetch_row(target + to(min(i + ahead, end - 1)) * bytes, bytes);
      std::byte* row = target + to(i) * bytes;
      source ? std::memcpy(row, source + from(i) * bytes, bytes) : std::memset(row, 0, bytes);
    }
  });
}

}  // namespace

HashedTable::HashedTable(const BagsConfig& config, index_t number)
    : Table(config, number, /*keyed=*/true),
      counts_keys_(settings.admit_after > 1 && config.optimizer >= 0),
      has_tags_(evicts()),
      evictor_(settings),
      admission_(settings) {}

Array HashedTable::part(TablePart part) const {
  const Spec spec = spec_of(part, rows());
  return has(part) ? Array::borrow(data(part), spec.shape, spec.dtype) : Array();
}

TableStats HashedTable::stats() const {
  index_t bytes =
      index_.bytes() + tags_.size() + evictor_.bytes() + admission_.bytes() + log_.bytes();
  for (const GrowableBlock& block : blocks_) bytes += block.size();
  return {rows(), bytes, totals_[kAdmitted], totals_[kRejected], totals_[kEvicted]};
}

Feature HashedTable::prepare(const Array& ids, const Array& slots, const Run& run) const {
  find_slots(slots, ids, run.first, run.last);
  read_ahead(span_of(slots).subspan(run.first, run.last - run.first), 0, TablePart::weights);
  return feature_of(data(TablePart::weights), rows(), run);
}

void HashedTable::read_ahead(std::span<const index_t> rows, index_t first_row,
                             TablePart part) const {
  Storage* const file = blocks_[number_of(part)].spilled();
  if (!file) return;
  file->will_read_scattered(std::ssize(rows), row_bytes(part), [&](index_t i) {
    return data(part) + max(rows[i] - first_row, 0) * row_bytes(part);
  });
}

// ---- Adding and dropping rows ----

void HashedTable::reserve(index_t count, index_t step) {
  const index_t total = checked_add(rows(), count);
  for (TablePart part : kParts) {
    GrowableBlock& block = blocks_[number_of(part)];
    const index_t before = block.size();
    block.grow(checked_mul(total, row_bytes(part)));
    // The update reads an optimizer's state before it writes it.
    if (part != TablePart::weights) block.touch(before, block.size());
  }
  index_.reserve(total);
  if (has_tags_) tags_.grow(total * index_t{sizeof(KeyIndex::Tag)});
  if (evicts()) evictor_.reserve(usage(rows()), total, step);
  log_.reserve(total);
}

void HashedTable::make_tags() {
  if (has_tags_) return;
  tags_.grow(rows() * index_t{sizeof(KeyIndex::Tag)});
  parallel_for(index_.buckets(), grain_for(4 * cpu::kLine), [&](index_t first, index_t last) {
    index_.for_each_in(first, last,
                       [&](index_t key, index_t row) { tags()[row] = KeyIndex::tag_of(key); });
  });
  has_tags_ = true;
}

void HashedTable::add_and_evict(std::span<const index_t> arrivals, index_t step) {
  const index_t known = rows();
  totals_[kAdmitted] += std::ssize(arrivals);
  if (!evicts()) return add_and_drop(arrivals, {});
  const auto keys_of = [&](index_t* keys, std::span<const index_t> rows) {
    const index_t old = std::ranges::lower_bound(rows, known) - rows.begin();
    index_.keys_of(keys, rows.first(old), tags());
    for (index_t i = old; i < std::ssize(rows); ++i) keys[i] = arrivals[rows[i] - known];
  };
  const std::vector<index_t> dropped =
      evictor_.choose(usage(known + std::ssize(arrivals)), step, keys_of);
  totals_[kEvicted] += std::ssize(dropped);
  add_and_drop(arrivals, dropped);
}

void HashedTable::add_and_drop(std::span<const index_t> arrivals,
                               const std::vector<index_t>& dropped) {
  const index_t known = rows(), total = known + std::ssize(arrivals);
  const index_t kept = total - std::ssize(dropped);
  version_ += !arrivals.empty() || !dropped.empty();
  for (index_t row = known; has_tags_ && row < total; ++row)
    tags()[row] = KeyIndex::tag_of(arrivals[row - known]);
  for (index_t row = known; log_.is_on() && row < total; ++row)
    log_.note_written(row, arrivals[row - known], /*is_new=*/true);
  if (dropped.empty()) return void(index_.append(arrivals));

  std::vector<index_t> gaps, leaving, movers;
  for (std::vector<index_t>* list : {&gaps, &leaving, &movers}) list->reserve(dropped.size());
  std::vector<char> is_dropped(dropped.size());  // Of the rows from `kept` on.
  std::vector<index_t> arrival_rows(arrivals.size());
  std::iota(arrival_rows.begin(), arrival_rows.end(), known);
  for (index_t row : dropped) {
    row < kept ? gaps.push_back(row) : void(is_dropped[row - kept] = true);
    row < known ? leaving.push_back(row) : void(arrival_rows[row - known] = kNoRow);
  }
  for (index_t row = kept; row < total; ++row) {
    if (!is_dropped[row - kept]) movers.push_back(row);
  }
  const index_t moves = std::ssize(movers);
  const index_t old_movers = std::ranges::lower_bound(movers, known) - movers.begin();

  std::vector<index_t> keys(leaving.size());
  index_.take(keys.data(), leaving, tags());
  for (std::size_t i = 0; log_.is_on() && i < keys.size(); ++i)
    log_.note_removed(leaving[i], keys[i]);
  index_.renumber(std::span(movers).first(old_movers), gaps.data(), tags());
  for (index_t i = old_movers; i < moves; ++i) arrival_rows[movers[i] - known] = gaps[i];
  keys.clear();
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    if (arrival_rows[i] == kNoRow) continue;
    arrival_rows[keys.size()] = arrival_rows[i];
    keys.push_back(arrivals[i]);
  }
  index_.assign(keys, arrival_rows.data());

  for (TablePart part : kParts) {
    const index_t bytes = row_bytes(part);
    copy_rows(
        data(part), [&](index_t i) { return gaps[i]; }, data(part),
        [&](index_t i) { return movers[i]; }, moves, bytes);
    if (part != TablePart::weights && bytes > 0)
      std::memset(data(part) + kept * bytes, 0, (total - kept) * bytes);
  }
  for (index_t i = 0; i < moves; ++i) tags()[gaps[i]] = tags()[movers[i]];
  for (index_t i = 0; log_.is_on() && i < moves; ++i) log_.move(movers[i], gaps[i]);
  for (index_t row = kept; log_.is_on() && row < total; ++row) log_.forget(row);
  if (!evicts()) return;
  for (index_t row : gaps) evictor_.note_change(row);
  for (index_t row = kept; row < total; ++row) evictor_.note_change(row);
  evictor_.refresh(usage(kept));
}

// ---- Updates ----

NewKeys HashedTable::plan_arrivals(index_t* rows, const index_t* keys, index_t length,
                                   index_t first_row, index_t step) {
  const index_t next = first_row + this->rows();
  NewKeys arrivals{cpu::number_new_keys(rows, keys, length, next)};
  arrivals.admitted = arrivals.keys.size();
  if (counts_keys_ && arrivals.admitted > 0) {
    arrivals.now.resize(arrivals.admitted);
    for (index_t row : std::span(rows, length)) {
      if (row >= next) ++arrivals.now[row - next];
    }
    const std::vector<index_t> positions = admission_.plan(arrivals, this->rows());
    for (index_t& row : std::span(rows, length)) {
      if (row >= next) row = next + positions[row - next];
    }
  }
  reserve(arrivals.admitted, step);
  return arrivals;
}

void HashedTable::finish_update(const TrainedRows& trained) {
  const NewKeys& arrivals = trained.arrivals;
  const index_t known = rows(), total = known + arrivals.admitted;
  if (trained.is_used && (evicts() || log_.is_on())) {
    const index_t *rows = trained.segments.rows.data<index_t>(),
                  *starts = trained.segments.starts.data<index_t>(),
                  *positions = trained.segments.positions.data<index_t>();
    const index_t first = first_segment_from(trained.segments, trained.first_row),
                  first_new = first_segment_from(trained.segments, trained.first_row + known);
    for (index_t i = first; log_.is_on() && i < first_new; ++i) {
      const index_t row = rows[i] - trained.first_row;
      if (log_.is_written(row)) continue;
      log_.note_written(row, trained.keys.data<index_t>()[positions[starts[i]]]);
    }
    if (evicts()) {
      const std::span own = usage(total);
      const index_t now = evictor_.tick(totals_[kClock], trained.step);
      for (index_t i = first; i < first_new; ++i) {
        __builtin_prefetch(&own[rows[min(i + 16, first_new - 1)] - trained.first_row]);
        const index_t row = rows[i] - trained.first_row;
        evictor_.will_raise(own, row);
        own[row] = evictor_.after_use(own[row], now, starts[i + 1] - starts[i]);
      }
      for (index_t k = 0; k < arrivals.admitted; ++k) {
        const index_t i = first_new + k, earlier = counts_keys_ ? arrivals.earlier[k] : 0;
        own[known + k] = evictor_.after_use(0, now, earlier + starts[i + 1] - starts[i]);
        evictor_.note_change(known + k);
      }
    }
  }
  if (trained.is_used) {
    ++version_;
    if (counts_keys_) admission_.commit(arrivals);
    totals_[kRejected] += arrivals.keys.size() - arrivals.admitted;
  } else if (settings.ttl == 0 && (settings.capacity == 0 || known <= settings.capacity)) {
    return;
  }
  add_and_evict(span_of(arrivals.keys).first(arrivals.admitted), trained.step);
}

// ---- Edits ----

Array HashedTable::rows_of_keys(const Array& keys) const {
  const Array found = cpu::scratch(keys.shape(), DType::int64);
  find_slots(found, keys, 0, keys.size());
  return found;
}

void HashedTable::remove(std::span<const index_t> keys) {
  std::vector<index_t> rows(keys.size());
  index_.find(rows.data(), keys.data(), std::ssize(keys));
  std::erase(rows, kNoRow);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  admission_.forget(keys);
  add_and_drop({}, rows);
}

void HashedTable::write(const TableState& given, index_t steps, bool is_delta) {
  const std::span keys = span_of(given.ids);
  const index_t known = rows(), count = std::ssize(keys);
  const Array found = rows_of_keys(given.ids);
  index_t* const rows = found.writable<index_t>();
  const Array arrivals = cpu::number_new_keys(rows, keys.data(), count, known);

  // The position of each distinct key's last row.
  std::vector<index_t> numbers(count), lasts(count);
  cpu::UniqueKeys unique(count);
  unique.add(numbers.data(), keys.data(), count);
  for (index_t i = 0; i < count; ++i) lasts[numbers[i]] = i;
  lasts.resize(unique.list().size());

  const auto position = [&](index_t i) { return lasts[i]; };
  const auto row_at = [&](index_t i) { return rows[lasts[i]]; };
  for (TablePart part : kParts) {
    const Array& values = given.part(part);
    if (part == TablePart::usage && !values) continue;
    copy_rows(data(part), row_at, values ? values.data() : nullptr, position, std::ssize(lasts),
              row_bytes(part));
  }
  const std::span own = usage(known + arrivals.size());
  for (index_t i = 0, now = 0; i < count; ++i) {
    if (rows[i] < known) log_.note_written(rows[i], keys[i]);
    if (!evicts()) continue;
    evictor_.note_change(rows[i]);
    if (given.usage) continue;
    if (i % kRowsPerTick == 0) now = evictor_.tick(totals_[kClock], steps);
    own[rows[i]] = evictor_.after_use(own[rows[i]], now, 0);
  }
  if (!is_delta) {
    admission_.forget(span_of(arrivals));
    return add_and_evict(span_of(arrivals), steps);
  }
  add_and_drop(span_of(arrivals), {});
  if (evicts()) evictor_.refresh(own);
}

std::function<void()> HashedTable::plan_edit(const TableEdit& edit, index_t steps, bool is_delta) {
  const TableState& given = edit.written;
  const index_t removals = std::ssize(span_of(edit.removed));
  if (removals > 0) make_tags();
  index_t count = 0;
  if (given.ids) count = std::ranges::count(span_of(rows_of_keys(given.ids)), kNoRow);
  reserve(count, steps);
  const auto replacement = std::make_shared<cpu::Admission>(settings);
  const bool replaces = counts_keys_ && edit.drops_other_waiting;
  if (counts_keys_)
    (replaces ? *replacement : admission_).reserve(std::ssize(span_of(given.waiting)) / 2);
  return [this, edit, steps, is_delta, removals, replacement, replaces] {
    const TableState& given = edit.written;
    ++version_;
    if (removals > 0) remove(span_of(edit.removed));
    if (given.ids) write(given, steps, is_delta);
    if (replaces) admission_.swap(*replacement);
    if (counts_keys_ && given.waiting) admission_.assign(given.waiting);
    if (given.totals) std::ranges::copy(span_of(given.totals).first(4), totals_.begin());
  };
}

// ---- Loading and saving ----

bool HashedTable::add_keys(const Array& keys, index_t room) {
  const index_t known = rows();
  reserve(room, 0);
  for (index_t i = 0; has_tags_ && i < keys.size(); ++i)
    tags()[known + i] = KeyIndex::tag_of(keys.data<index_t>()[i]);
  totals_[kAdmitted] += keys.size();
  return index_.append(span_of(keys));
}

Array HashedTable::loaded_part(TablePart which) {
  evictor_.invalidate();
  return part(which);
}

void HashedTable::stamp_all(index_t steps) {
  const std::span own = usage(evicts() ? rows() : 0);
  for (index_t row = 0, now = 0; row < std::ssize(own); ++row) {
    if (row % kRowsPerTick == 0) now = evictor_.tick(totals_[kClock], steps);
    own[row] = now;
  }
  evictor_.invalidate();
}

Array HashedTable::totals() const {
  return array_of(std::array{totals_[0], totals_[1], totals_[2], totals_[3], usage_kind()});
}

void HashedTable::swap(HashedTable& other) {
  for (TablePart part : kParts) blocks_[number_of(part)].swap(other.blocks_[number_of(part)]);
  index_.swap(other.index_);
  tags_.swap(other.tags_);
  std::swap(has_tags_, other.has_tags_);
  evictor_.swap(other.evictor_);
  admission_.swap(other.admission_);
  log_.swap(other.log_);
  std::swap(totals_, other.totals_);
  ++version_;
}

Array HashedTable::ids() const {
  const Array list = cpu::scratch({rows()}, DType::int64);
  index_t* keys = list.writable<index_t>();
  parallel_for(index_.buckets(), grain_for(4 * cpu::kLine), [&](index_t first, index_t last) {
    index_.for_each_in(first, last, [&](index_t key, index_t row) { keys[row] = key; });
  });
  return list;
}

Array HashedTable::read(TablePart which, const Array& ids) const {
  const Array found = rows_of_keys(ids);
  read_ahead(span_of(found), 0, which);
  return rows_of(part(which), {found, {.extent = rows()}});
}

TableEdit HashedTable::changes() const {
  std::vector<std::pair<index_t, index_t>> found;  // Rows, and their keys.
  if (const std::deque<index_t>* listed = log_.written()) {
    const std::vector<index_t> keys(listed->begin(), listed->end());
    std::vector<index_t> rows(keys.size());
    index_.find(rows.data(), keys.data(), std::ssize(keys));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (rows[i] != kNoRow) found.emplace_back(rows[i], keys[i]);
    }
  } else {
    index_.for_each([&](index_t key, index_t row) {
      if (log_.is_written(row)) found.emplace_back(row, key);
    });
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  std::vector<index_t> keys, removed(log_.removed().begin(), log_.removed().end());
  for (const auto& [row, key] : found) keys.push_back(key);
  std::ranges::sort(removed);
  TableEdit edit{{.ids = array_of(keys), .totals = totals()}, array_of(removed)};
  if (counts_keys_) admission_.list_changes(edit);
  return edit;
}

void HashedTable::mark_saved() {
  log_.restart();
  admission_.mark_saved();
  saved_version_ = version_;
}

}  // namespace widend::bags
