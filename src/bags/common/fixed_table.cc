#include "bags/common/fixed_table.h"

#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "memory/nonzero_runs.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend::bags {
namespace {

template <class T>
struct WriteInitial {
  T* table;
  index_t width, run, runs;
  InitialRows initial;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t row = runs == 1 ? i : i / runs, first = (i - row * runs) * run;
    initial.write(table + row * width + first, row, first,
                  static_cast<int>(min(run, width - first)));
  }
};

void write_initial(const Array& table, const InitialRows& initial) {
  Device& device = device_of(table);
  // A GPU's threads should write neighbouring elements, and a CPU's whole vectors.
  const index_t run = device.type == DeviceType::gpu ? 1 : RowBits::kRun;
  const index_t width = table.shape()[1], runs = ceil_div(width, run);
  with_float(table.dtype(), [&]<class T>() {
    for_each(device, table.shape()[0] * runs,
             WriteInitial<T>{table.writable<T>(), width, run, runs, initial},
             min(run, width) * sizeof(T));
  });
}

struct MarkRows {
  const index_t* rows;
  index_t first_row, height;
  std::uint8_t* marks;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t row = rows[i] - first_row;
    if (row >= 0 && row < height) marks[row] = 1;
  }
};

}  // namespace

FixedTable::FixedTable(const BagsConfig& config, index_t number, bool blank)
    : Table(config, number, /*keyed=*/false),
      is_on_host_(config.context.type == DeviceType::cpu),
      is_lazy_(settings.init == Initializer::zeros && is_on_host_) {
  // A table that is written whole has its state written too: both then get huge pages, and if they
  // do not fit in memory it shows now and not in the middle of training.
  const bool filled = settings.init != Initializer::zeros && !blank;
  for (TablePart part : kTrainedParts) {
    if (!has(part)) continue;
    const Spec spec = spec_of(part, config.tables[number].rows);
    arrays_[number_of(part)] = filled ? Array::uninitialized(spec.shape, spec.dtype, config.context)
                                      : Array::zeros(spec, config.context);
  }
  if (!filled) return;
  write_initial(arrays_[0], initial);
  for (const Array& state : std::span(arrays_).subspan(1)) {
    if (state) device_of(state).zero(state);
  }
}

Feature FixedTable::prepare(const Array& ids, const Array&, const Run& run) const {
  const Array& weights = arrays_[0];
  const index_t bytes = row_bytes(TablePart::weights);
  weights.storage().will_read_scattered(run.last - run.first, bytes, [&](index_t i) {
    return weights.data() +
           IdRule{rows()}.clipped(element(ids, run.first + i).as<index_t>()) * bytes;
  });
  return feature_of(weights.data(), rows(), run);
}

void FixedTable::plan_update(index_t count, index_t) {
  if (!log_.is_on() || rows() == 0) return;
  if (is_lazy_) return scattered_->reserve(scattered_->size() + count);
  if (is_on_host_) return log_.reserve(rows());
  if (!marks_) marks_ = Array::zeros({{rows()}, DType::uint8}, arrays_[0].context());
}

void FixedTable::note_written(const Array& list, index_t first_row) {
  if (!log_.is_on() || list.size() == 0) return;
  is_written_ = true;
  const index_t* all = list.data<index_t>();
  if (!is_on_host_) {
    return for_each_scalar(device_of(list), list.size(),
                           MarkRows{all, first_row, rows(), marks_.writable<std::uint8_t>()});
  }
  const index_t* first = std::lower_bound(all, all + list.size(), first_row);
  const std::span own(first, std::lower_bound(first, all + list.size(), first_row + rows()));
  is_lazy_ ? scattered_->add_shifted(own, -first_row) : log_.note_rows(own, -first_row);
}

void FixedTable::finish_update(const TrainedRows& trained) {
  if (!trained.is_used) return;
  note_written(trained.segments.rows, trained.first_row);
  count_write();
  ++known_version_;
}

std::function<void()> FixedTable::plan_edit(const TableEdit& edit, index_t steps, bool is_delta) {
  const TableState& given = edit.written;
  if (!given.ids || rows() == 0) return [] {};
  Device& device = device_of(arrays_[0]);
  const index_t count = given.ids.size();
  const Segments segments = device.sort_segments({given.ids, {.extent = rows()}}, 0, rows());
  const Array rows = segments.rows;
  const bool is_in_order =
      rows.size() == count && is_on_host_ &&
      std::is_sorted(given.ids.data<index_t>(), given.ids.data<index_t>() + count);
  std::vector<std::pair<Array, Array>> copies;
  std::vector<ScatteredWrite> writes;
  for (TablePart part : kTrainedParts) {
    const Array &own = arrays_[number_of(part)], &values = given.part(part);
    if (!own) continue;
    copies.emplace_back(own, !values ? Array::zeros(spec_of(part, rows.size()), own.context())
                             : is_in_order || count == 0
                                 ? values
                                 : rows_of(values, {last_positions(segments), {.extent = count}}));
    const index_t bytes = row_bytes(part);
    writes.push_back({&own.storage(), rows.size(), bytes,
                      [=](index_t i) { return own.data() + rows.data<index_t>()[i] * bytes; }});
  }
  if (is_on_host_) commit_writes(writes, 0);
  if (!is_delta) plan_update(rows.size(), steps);
  return [this, &device, rows, copies, is_delta, clears = edit.drops_other_rows] {
    const index_t before = version();
    for (const auto& [own, values] : copies) {
      if (clears && rows.size() < own.shape()[0]) device.zero(own);
      if (rows.size() > 0) device.scatter(own, rows, values);
    }
    if (!is_delta) note_written(rows, 0);
    known_version_ += version() - before;
  };
}

Array FixedTable::ids() const {
  if (!is_lazy_) return {};
  index_t all_bytes = 0;
  for (TablePart part : kTrainedParts) all_bytes += row_bytes(part);
  const index_t most = rows() * all_bytes / (all_bytes + 8);

  // Each part is read only where it was touched itself, so no further page is mapped.
  std::vector<index_t> found;
  for (TablePart part : kTrainedParts) {
    if (rows() * row_bytes(part) == 0) continue;
    const std::vector<index_t> own = nonzero_rows(arrays_[number_of(part)], most);
    commit_host(8 * (std::ssize(found) + std::ssize(own)));
    std::vector<index_t> both;
    both.reserve(found.size() + own.size());
    std::set_union(found.begin(), found.end(), own.begin(), own.end(), std::back_inserter(both));
    if (std::ssize(both) > most) return {};
    found = std::move(both);
  }
  return copy_of(Array::borrow(found.data(), {std::ssize(found)}, DType::int64));
}

Array FixedTable::read(TablePart part, const Array& ids) const {
  const Array& all = arrays_[number_of(part)];
  const Array list = ids.context() == all.context() ? ids : copy_to(ids, all.context());
  return rows_of(all, {list, {.extent = rows()}});
}

TableEdit FixedTable::changes() const {
  if (version() != known_version_) {
    const Array written = ids();
    return {.written = {written ? written : iota(rows(), Context{})}, .drops_other_rows = true};
  }
  std::vector<index_t> found;
  if (is_lazy_) {
    scattered_->for_each([&](index_t row, index_t) { found.push_back(row); });
    std::ranges::sort(found);
  } else if (is_on_host_) {
    found = log_.written_rows();
  } else if (marks_) {
    const Array marks = copy_to(marks_, Context{});
    for (index_t row = 0; row < rows(); ++row) {
      if (marks.data<std::uint8_t>()[row]) found.push_back(row);
    }
  }
  return {.written = {cpu::array_of(found)}};
}

void FixedTable::mark_saved() {
  log_.restart();
  if (is_lazy_) scattered_.emplace();
  marks_ = {};
  is_written_ = false;
  known_version_ = version();
}

}  // namespace widend::bags
