#include "bags/common/table.h"

#include <cmath>

#include "bags/common/optimizer_traits.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "memory/nonzero_runs.h"
#include "memory/pages.h"
#include "ops/common/launch.h"

namespace widend::bags {
namespace {

// The largest value of T that is at most `x` > 0.
template <class T>
float rounded_down(double x) {
  T nearest = cast<T>(x);
  if constexpr (kIsHalf<T>) {
    if (cast<double>(nearest) > x) --nearest.bits;
    return nearest.value();
  } else {
    const auto value = static_cast<float>(x);
    return value > x ? std::nextafter(value, 0.f) : value;
  }
}

InitialRows initial_rows(const BagsConfig& config, std::uint64_t stream, index_t width,
                         TableOrigin origin) {
  if (config.start_at_zero) return {stream, 0, 0, origin};
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  return {stream, rounded_down<float>(bound),
          with_float(config.dtype, [&]<class T>() { return rounded_down<T>(bound); }), origin};
}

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

index_t at(TablePart part) { return static_cast<index_t>(part); }

}  // namespace

Table::Table(const BagsConfig& config, index_t number, bool blank)
    : growing(config.tables[number].rows == kGrowing),
      lazy(!growing && config.start_at_zero && config.context.type == DeviceType::cpu),
      width(config.tables[number].width),
      whole_width(config.slices.empty() ? width : config.slices[number].whole_width) {
  reseed(config, number);
  const RowFormat format{config.dtype, config.quantization};
  checked_mul(width, 16);
  layouts_[0] = format.is_plain() ? Layout{width, config.dtype} : Layout{format.row_bytes(width)};
  const auto columns = [&](Per per) { return per == Per::column ? width : per == Per::row; };
  const auto [momentum, squares] = state_of(config.optimizer);
  layouts_[at(TablePart::momentum)] = {columns(momentum), format.real()};
  layouts_[at(TablePart::squares)] = {columns(squares), format.real()};
  if (growing) return;

  // A table that is written whole has its state written too: both then get huge pages, and if they
  // do not fit in memory it shows now and not in the middle of training.
  const bool filled = !config.start_at_zero && !blank;
  for (index_t i = 0; i < 3; ++i) {
    if (layouts_[i].columns == 0) continue;
    const Spec spec{{config.tables[number].rows, layouts_[i].columns}, layouts_[i].dtype};
    arrays_[i] = filled ? Array::uninitialized(spec.shape, spec.dtype, config.context)
                        : Array::zeros(spec, config.context);
  }
  if (!filled) return;
  write_initial(arrays_[0], initial);
  for (const Array& state : std::span(arrays_).subspan(1)) {
    if (state) device_of(state).zero(state);
  }
}

void Table::reseed(const BagsConfig& config, index_t number) {
  stream = substream(scramble(config.seed), number);
  initial = initial_rows(config, stream, whole_width,
                         config.slices.empty() ? TableOrigin() : config.slices[number].origin);
}

index_t Table::row_bytes(TablePart part) const {
  return layouts_[at(part)].columns * size_of(layouts_[at(part)].dtype);
}

Array Table::part(TablePart part) const {
  const Layout& layout = layouts_[at(part)];
  if (!growing || layout.columns == 0) return arrays_[at(part)];
  return Array::borrow(data(part), {rows(), layout.columns}, layout.dtype);
}

std::byte* Table::data(TablePart part) const {
  const Array& array = arrays_[at(part)];
  return array ? const_cast<std::byte*>(array.data()) : blocks_[at(part)].data();
}

void Table::count_write() { growing ? void(++version_) : arrays_[0].storage().count_write(); }

Array Table::written_rows() const {
  if (!lazy) return {};
  index_t all_bytes = 0;
  for (TablePart part : kParts) all_bytes += row_bytes(part);
  const index_t most = rows() * all_bytes / (all_bytes + 8);

  // Each part is read only where it was touched itself, so no further page is mapped.
  std::vector<index_t> found;
  for (TablePart part : kParts) {
    if (rows() * row_bytes(part) == 0) continue;
    const std::vector<index_t> own = nonzero_rows(arrays_[at(part)], most);
    commit_host(8 * (std::ssize(found) + std::ssize(own)));
    std::vector<index_t> both;
    both.reserve(found.size() + own.size());
    std::set_union(found.begin(), found.end(), own.begin(), own.end(), std::back_inserter(both));
    if (std::ssize(both) > most) return {};
    found = std::move(both);
  }
  return copy_of(Array::borrow(found.data(), {std::ssize(found)}, DType::int64));
}

void Table::reserve(index_t count) {
  const index_t total = rows() + count;
  for (TablePart part : kParts) blocks_[at(part)].grow(checked_mul(total, row_bytes(part)));
  keys_.reserve(total);
  // The update reads an optimizer's state before it writes it.
  for (TablePart part : {TablePart::momentum, TablePart::squares}) {
    blocks_[at(part)].touch(rows() * row_bytes(part), total * row_bytes(part));
  }
}

bool Table::add_keys(const Array& keys) {
  const index_t* first = keys.data<index_t>();
  return keys_.add({first, first + keys.size()}) == keys.size();
}

void Table::swap_rows(Table& other) {
  for (TablePart part : kParts) blocks_[at(part)].swap(other.blocks_[at(part)]);
  keys_.swap(other.keys_);
}

}  // namespace widend::bags
