// Which process has which part of each table.
#pragma once

#include "widend/sharded_bags.h"

namespace widend::sharded {

// A table's ids fall into parts: one for each process if its rows are split, and else just one,
// which goes to every process that has some of its columns.
struct Layout {
  Layout(const BagsConfig& config, std::vector<Placement> placements, index_t ranks);

  index_t tables() const { return std::ssize(placements); }
  bool splits_rows(index_t table) const { return placements[table].split == Split::row; }
  index_t parts(index_t table) const { return splits_rows(table) ? ranks : 1; }
  index_t part_for(index_t table, index_t rank) const { return splits_rows(table) ? rank : 0; }

  TableSlice slice(index_t table, index_t rank) const {
    return slice_of(config.tables[table], placements[table], rank, ranks);
  }

  // The bags that hold one process's slices. They only sum.
  BagsConfig local_config(index_t rank) const;

  const BagsConfig config;
  const std::vector<Placement> placements;
  const index_t ranks;
  const std::vector<index_t> columns;  // As in bags::Model.
  const DType real;
};

}  // namespace widend::sharded
