// What a Bags handle points to.
#pragma once

#include <mutex>

#include "autograd/tape.h"
#include "bags/common/table.h"
#include "core/critical_section.h"
#include "core/fair_mutex.h"
#include "device/device.h"

namespace widend::bags {

class Combiner;

// One call's inputs, checked. A recorded call owns copies, so the caller may reuse its arrays.
struct Batch {
  index_t size = 0;      // In samples.
  bool is_flat = false;  // Of its result: see PoolJob.
  Array ids;             // int32 or int64; always int64 if it is a copy.
  Array offsets;         // int64.
  Array weights;         // In the format's real() dtype, or no array.
  std::vector<Run> runs;
  bool ids_are_checked = false;

  // If the caller's batch was made flat: what turns this one's sums into the result.
  std::shared_ptr<const Combiner> combiner;

  // What the forward pass found: the rows of keyed tables' ids, each table's version, and the
  // combiner's winners.
  Array slots;
  std::vector<index_t> versions;
  Array winners;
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
  Table& table(index_t number) const { return *tables.at(number); }
  bool has_keyed_tables() const {
    return std::ranges::any_of(tables, [](const auto& own) { return own->keyed; });
  }

  // forward.cc
  Array forward(const Array& indices, const Array& offsets, const Array& weights, BagsCall* kept);
  // It notes the batch's slots and versions.
  void pool(const Array& out, Batch& batch, bool is_recorded) const;
  Array rows(index_t table, const Array& ids) const;
  Array rows_while_locked(index_t table, const Array& ids, bool is_recorded,
                          bool are_checked = false) const;

  // update.cc
  std::function<void()> plan(const std::vector<PendingUpdate>& updates) override;
  // All `column_holders` call this together. It takes the learning rate from this object.
  std::function<void()> plan(std::vector<CallGradient> calls, const Training& training);

  // edits.cc
  std::function<void()> plan_edits(std::vector<TableEdit> edits, const DeltaLink* link);

  // The caller of these holds `mutex`. See Bags::Contents.
  bool has_changes() const;
  std::vector<index_t> versions() const;  // The steps, and each table's version.
  void mark_saved(const std::string& name);

  // quantize.cc
  std::shared_ptr<Model> quantized(Quantization quantization, const std::string& name);

  BagsConfig config;  // Only Bags::restore changes it.
  const std::vector<index_t> columns;
  std::atomic<double> learning_rate;
  const std::shared_ptr<Accumulator> accumulator;  // It holds no call, which would own this.
  std::shared_ptr<Communicator> column_holders;    // If other processes have columns of the tables.

  const bool needs_combiner;
  bool is_mapped = false;

  // Guards the rest: lookups share it, and an update has it alone.
  mutable FairMutex mutex;
  std::vector<std::unique_ptr<Table>> tables;
  index_t steps = 0;

  // The name of the last saved state, if there is one, and its step count. Savers only share the
  // lock above, so they guard these and the tables' logs with a SaveLock.
  std::string position;
  index_t saved_steps = 0;
  std::string promised;
  std::vector<index_t> promised_versions;
  mutable std::mutex save_mutex;
};

struct SaveLock {
  explicit SaveLock(const Model& model) : guard(model.save_mutex) {}

  const CriticalSection section;
  const std::lock_guard<std::mutex> guard;
};

// Throws unless `config` describes whole tables that can be made.
void check_config(const BagsConfig& config);

// Where each feature starts in a pooled row, and the row's width.
std::vector<index_t> columns_of(const BagsConfig& config);

// Throws unless `given` is a dense array like `wanted`.
void check_fits(const Spec& wanted, const Array& given, index_t table);

// An edit as Table::plan_edit takes it. Unless it `is_saved` data, its rows must be finite.
TableEdit checked_edit(const Model& model, index_t table, TableEdit edit, bool is_saved);

// A matrix of `format`'s rows. `ids` and `table` name a row that it cannot hold, in the error.
Array quantized_rows(const Array& rows, RowFormat format, const Array& ids, index_t first,
                     index_t table);

}  // namespace widend::bags
