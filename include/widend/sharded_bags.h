// Embedding bags whose tables are spread over several processes. docs/distributed.md describes the
// exchanges. A call that throws in one process must be followed there by Communicator::report.
#pragma once

#include "widend/bags.h"
#include "widend/communicator.h"

namespace widend {

enum class Split { row, column, table };

struct Placement {
  Split split = Split::row;
  index_t first_rank = 0;  // It has the whole table, or its first columns.
};

// A process that has none of the table gets no rows.
TableSlice slice_of(TableShape table, Placement placement, index_t rank, index_t ranks);

// For what one process asks of one owner, for one table, in one minibatch.
struct PartitionLimits {
  index_t ids = INT64_MAX;
  index_t unique_ids = INT64_MAX;
  bool drops = false;  // What is beyond them is left out, in place of waiting for a later one.

  bool exist() const { return ids != INT64_MAX || unique_ids != INT64_MAX; }
};

// This process's partitions before they are cut. The first two are int64 of shape (tables, ranks),
// and the others of shape (tables,).
struct PartitionStats {
  Array ids, unique_ids, total_ids, dropped;
};

namespace sharded {
class Model;
struct Input;
}  // namespace sharded

// One process's samples, after their ids have gone to the owners.
class RoutedBatch {
 public:
  index_t minibatches() const;
  PartitionStats stats() const;

 private:
  friend class ShardedBags;

  std::shared_ptr<const sharded::Input> input_;
};

class ShardedBags {
 public:
  ShardedBags() = default;

  // `config` describes the whole tables. `blank` is as for Bags.
  ShardedBags(const BagsConfig& config, const std::vector<Placement>& placements,
              PartitionLimits limits, std::shared_ptr<Communicator> communicator, bool blank);

  // This process's slices, as tables of their own.
  Bags local() const;

  // All processes call these together, each with its own arguments.
  RoutedBatch route(const Array& indices, const Array& offsets, const Array& weights) const;
  Array forward(const RoutedBatch& batch, BagsCall* call = nullptr) const;
  Array rows(index_t table, const Array& ids) const;

 private:
  std::shared_ptr<sharded::Model> model_;
};

}  // namespace widend
