#include "bags/common/table.h"

#include <cmath>

#include "bags/common/optimizer_traits.h"
#include "core/threads.h"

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

}  // namespace

Table::Table(const BagsConfig& config, index_t number, bool keyed)
    : settings(config.settings[number]),
      keyed(keyed),
      width(config.tables[number].width),
      whole_width(config.slices.empty() ? width : config.slices[number].whole_width) {
  reseed(config, number);
  const RowFormat format{config.dtype, config.quantization};
  checked_mul(width, 16);
  const auto columns = [&](Per per) { return per == Per::column ? width : per == Per::row; };
  const auto [momentum, squares] = state_of(config.optimizer);
  const bool has_usage = config.tables[number].rows == kGrowing && settings.evicts();
  layouts_[0] = format.is_plain() ? Layout{width, config.dtype} : Layout{format.row_bytes(width)};
  layouts_[number_of(TablePart::momentum)] = {columns(momentum), format.real()};
  layouts_[number_of(TablePart::squares)] = {columns(squares), format.real()};
  layouts_[number_of(TablePart::usage)] = {has_usage, DType::int64};
}

void Table::reseed(const BagsConfig& config, index_t number) {
  stream = substream(scramble(config.seed), number);
  initial = {stream, 0, 0, config.slices.empty() ? TableOrigin() : config.slices[number].origin};
  if (settings.init == Initializer::zeros) return;
  double bound = settings.init_scale;
  if (bound == 0) bound = 1 / std::sqrt(static_cast<double>(whole_width));
  if (settings.init == Initializer::normal) {
    initial.deviation = static_cast<float>(bound);
    bound *= 6;
  }
  initial.bound = rounded_down<float>(bound);
  initial.limit = with_float(config.dtype, [&]<class T>() { return rounded_down<T>(bound); });
}

index_t Table::row_bytes(TablePart part) const {
  return layouts_[number_of(part)].columns * size_of(layouts_[number_of(part)].dtype);
}

Spec Table::spec_of(TablePart part, index_t rows) const {
  return {{rows, layouts_[number_of(part)].columns}, layouts_[number_of(part)].dtype};
}

TableStats Table::stats() const {
  TableStats stats{.rows = rows()};
  for (TablePart part : kParts) stats.bytes += rows() * row_bytes(part);
  return stats;
}

void Table::find_slots(const Array& slots, const Array& ids, index_t first, index_t last) const {
  index_t* rows = slots.writable<index_t>() + first;
  const index_t* keys = ids.data<index_t>() + first;
  parallel_for(last - first, grain_for(128),
               [&](index_t from, index_t to) { find(rows + from, keys + from, to - from); });
}

}  // namespace widend::bags
