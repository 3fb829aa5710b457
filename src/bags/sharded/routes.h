// Sorting a batch's ids by owner and minibatch. It runs on the host, and talks to no other process.
#pragma once

#include "bags/common/model.h"
#include "bags/sharded/layout.h"

namespace widend::sharded {

// An owner is asked for partials, each a weighted sum of some of its rows.
enum class Partials {
  of_bags,  // Its share of a bag. The target is where that bag starts in the pooled result.
  of_rows,  // One distinct row. The targets are the positions of the ids that name it.
};

// What one process asks for from one table. Bucket (minibatch * parts + part) has a range of the
// entries, and a range of the partials.
struct Route {
  index_t minibatches = 1;
  std::vector<index_t> first_entry, first_partial;

  Array rows, weights;  // For each entry: the owner's row, and a weight unless all are 1.
  Array ends;           // For each partial: where its entries end.
  Array first_target;   // For each partial, and one more. No array if each has one target.
  Array targets;

  // For each part, before any cut, if repeats were merged.
  std::vector<index_t> ids, unique_ids;
  index_t dropped = 0;
};

// Where a run's first bag starts among the sums of a batch, and how far apart its bags are.
struct BagPositions {
  index_t start, stride;
};
std::vector<BagPositions> bag_positions(const Layout& layout, const bags::Batch& batch);

// The batch is on the CPU, with int64 ids that are within their tables. In short bags, finding
// repeats costs more than sending them does, so sums without limits skip it, unless the route is to
// be `counted`.
std::vector<Route> routes_for(const Layout& layout, const bags::Batch& batch, Partials partials,
                              const PartitionLimits& limits, bool counted = false);

}  // namespace widend::sharded
