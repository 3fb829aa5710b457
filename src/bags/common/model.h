// What a Bags handle points to.
#pragma once

#include <deque>

#include "autograd/tape.h"
#include "bags/common/table.h"
#include "core/fair_mutex.h"
#include "device/device.h"

namespace widend::bags {

// Bags that read one table, such as a feature's. Their ids are at positions [first, last).
struct Run {
  index_t table, first, last, first_bag, bags;
};

// One call's inputs, checked. A recorded call owns copies, so the caller may reuse its arrays.
struct Batch {
  index_t size = 0;      // In samples.
  bool is_flat = false;  // Of its result: see PoolJob.
  Array ids;             // int32 or int64; always int64 if it is a copy.
  Array offsets;         // int64.
  Array weights;         // In the format's real() dtype, or no array.
  std::vector<Run> runs;
  bool ids_are_checked = false;

  // What the forward pass found: the rows of growing tables' ids, and each table's version.
  Array slots;
  std::vector<index_t> versions;
};

// A recorded batch, and the gradient of its result.
struct CallGradient {
  const Batch* batch;
  Array dy;
};

// The same, for as long as it waits for a step. It is of the real dtype, and has been clipped.
struct HeldGradient {
  Batch batch;
  Array dy;
};

class Model final : public FusedOptimizer, public std::enable_shared_from_this<Model> {
 public:
  Model(const BagsConfig& config, bool blank);

  RowFormat format() const { return {config.dtype, config.quantization}; }
  index_t features() const { return std::ssize(config.feature_tables); }
  Device& device() const { return device_of(config.context); }

  // forward.cc
  Array forward(const Array& indices, const Array& offsets, const Array& weights, BagsCall* kept);
  void pool(const Array& out, Batch& batch) const;  // It notes the batch's slots and versions.
  Array rows(index_t table, const Array& ids) const;
  Array rows_while_locked(index_t table, const Array& ids, bool are_checked = false) const;

  // update.cc
  std::function<void()> plan(const std::vector<PendingUpdate>& updates) override;
  // All `column_holders` call this together. It takes the learning rate from this object.
  std::function<void()> plan(std::vector<CallGradient> calls, const Training& training);

  // quantize.cc
  std::shared_ptr<Model> quantized(Quantization quantization) const;

  BagsConfig config;  // Only Bags::restore changes it.
  const std::vector<index_t> columns;
  std::atomic<double> learning_rate;
  const std::shared_ptr<Accumulator> accumulator;  // It holds no call, which would own this.
  std::shared_ptr<Communicator> column_holders;    // If other processes have columns of the tables.

  // Guards the rest: lookups share it, and an update has it alone.
  mutable FairMutex mutex;
  std::deque<Table> tables;
  index_t steps = 0;
};

// Throws unless `config` describes whole tables that can be made.
void check_config(const BagsConfig& config);

// Where each feature starts in a pooled row, and the row's width.
std::vector<index_t> columns_of(const BagsConfig& config);

// Sets slots[i] to the row of ids[i], for i in a range.
void find_slots(const Table& table, const Array& slots, const Array& ids, index_t first,
                index_t last);

}  // namespace widend::bags
