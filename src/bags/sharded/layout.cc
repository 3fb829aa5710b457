#include "bags/sharded/layout.h"

#include <numeric>

#include "bags/common/model.h"

namespace widend {

TableSlice slice_of(TableShape table, Placement placement, index_t rank, index_t ranks) {
  const auto [rows, width] = table;
  const TableSlice nothing{{0, width}, {}, width};
  const index_t position = (rank - placement.first_rank + ranks) % ranks;
  if (placement.split == Split::table)
    return position == 0 ? TableSlice{table, {}, width} : nothing;
  if (placement.split == Split::column) {
    const index_t each = width / ranks, wider = width % ranks;
    const TableOrigin origin{.first_column = position * each + min(position, wider)};
    return position < width ? TableSlice{{rows, each + (position < wider)}, origin, width}
                            : nothing;
  }
  if (rows == kGrowing) return {table, {}, width};  // It keeps the keys as they are.
  return {{rows / ranks + (rank < rows % ranks), width}, {rank, ranks}, width};
}

namespace sharded {
namespace {

const BagsConfig& checked(const BagsConfig& config, const std::vector<Placement>& placements,
                          index_t ranks) {
  bags::check_config(config);
  if (config.quantization != Quantization::none) {
    fail(ErrorKind::value, "quantised tables cannot be sharded");
  }
  if (placements.size() != config.tables.size())
    fail(ErrorKind::value, "there are ", config.tables.size(),
         " tables, but sharding is given for ", placements.size());
  for (std::size_t t = 0; t < placements.size(); ++t) {
    const auto [split, first_rank] = placements[t];
    if (first_rank < 0 || first_rank >= ranks)
      fail(ErrorKind::value, "table ", t, " is placed on rank ", first_rank, ", but there are ",
           ranks, " ranks");
    const index_t capacity = config.settings[t].capacity;
    if (split == Split::row && capacity > 0 && capacity < ranks) {
      fail(ErrorKind::value, "table ", t, " has a `capacity` of ", capacity, ", which ", ranks,
           " ranks cannot share; shard it by table");
    }
    // See RowBits.
    if (split == Split::column && config.tables[t].width > index_t{1} << 32) {
      fail(ErrorKind::value, "table ", t, " has over 2^32 columns, so shard it by row or by table");
    }
  }
  return config;
}

}  // namespace

Layout::Layout(const BagsConfig& whole, std::vector<Placement> given, index_t ranks)
    : config(checked(whole, given, ranks)),
      placements(std::move(given)),
      ranks(ranks),
      columns(bags::columns_of(config)),
      real(working_dtype(config.dtype)) {}

BagsConfig Layout::local_config(index_t rank) const {
  BagsConfig local = config;
  for (index_t t = 0; t < tables(); ++t) {
    local.tables[t] = local.slices.emplace_back(slice(t, rank)).shape;
    local.settings[t].pooling = Pooling::sum;
    local.settings[t].has_padding = false;
    local.settings[t].capacity /= parts(t);
  }
  local.feature_tables.resize(tables());
  std::iota(local.feature_tables.begin(), local.feature_tables.end(), 0);
  local.pooling = Pooling::sum;
  local.training.max_gradient = Training().max_gradient;
  return local;
}

}  // namespace sharded
}  // namespace widend
