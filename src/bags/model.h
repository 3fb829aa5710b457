// What a Bags handle points to.
#pragma once

#include <deque>

#include "bags/table.h"
#include "core/device.h"
#include "core/fair_mutex.h"
#include "core/tape.h"

namespace widend::bags {

// One call's inputs, checked. A recorded call owns copies, so the caller may reuse its arrays.
struct Batch {
  index_t size = 0;
  Array ids;                    // int32 or int64; always int64 if it is a copy.
  Array offsets;                // int64.
  Array weights;                // In the format's real() dtype, or no array.
  std::vector<index_t> starts;  // Where each feature's ids start, and where the last one's end.

  // What the forward pass found: the rows of growing tables' ids, and each table's version.
  Array slots;
  std::vector<index_t> versions;
};

class Model final : public Learner, public std::enable_shared_from_this<Model> {
 public:
  Model(const BagsConfig& config, bool blank);

  RowFormat format() const { return {config.dtype, config.quantization}; }
  index_t features() const { return std::ssize(config.feature_tables); }
  const Table& table_of(index_t feature) const { return tables[config.feature_tables[feature]]; }
  Device& device() const { return device_of(config.context); }

  // forward.cc
  Array forward(const Array& indices, const Array& offsets, const Array& weights);
  Array rows(index_t table, const Array& ids) const;
  Array rows_while_locked(index_t table, const Array& ids) const;

  // update.cc
  std::function<void()> plan(const std::vector<Lesson>& lessons) override;

  // quantize.cc
  std::shared_ptr<Model> quantized(Quantization quantization) const;

  BagsConfig config;             // Only Bags::restart changes it.
  std::vector<index_t> columns;  // Where each feature starts in a pooled row, and the row's width.
  std::atomic<double> learning_rate;

  // Guards the rest: lookups share it, and an update has it alone.
  mutable FairMutex mutex;
  std::deque<Table> tables;
  index_t steps = 0;
};

// Sets slots[i] to the row of ids[i], for i in a range.
void find_slots(const Table& table, const Array& slots, const Array& ids, index_t first,
                index_t last);

}  // namespace widend::bags
