// Making bags, and the public handle on them.
#include <map>

#include "bags/common/accumulator.h"
#include "bags/common/batch.h"
#include "bags/common/call_scope.h"
#include "bags/common/combiner.h"
#include "bags/common/fixed_table.h"
#include "bags/cpu/mapped_table.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "ops/common/ops.h"
#include "widend/blocks.h"

namespace widend {
namespace bags {

void check_config(const BagsConfig& config) {
  const index_t count = std::ssize(config.tables);
  if (count == 0) fail(ErrorKind::value, "`tables` must list at least one (rows, dim)");
  if (!is_float(config.dtype)) {
    fail(ErrorKind::type, "`dtype` must be float32, float64, float16 or bfloat16, not ",
         config.dtype);
  }
  if (std::ssize(config.settings) != count) fail(ErrorKind::value, "each table needs its settings");
  std::vector<bool> used(count);
  for (index_t f = 0; f < std::ssize(config.feature_tables); ++f) {
    const index_t table = config.feature_tables[f];
    if (table < 0 || table >= count) {
      fail(ErrorKind::value, "feature_table_map[", f, "] is ", table, ", but there are ", count,
           " tables");
    }
    used[table] = true;
  }
  for (index_t t = 0; t < count; ++t) {
    const auto [rows, width] = config.tables[t];
    if (!used[t]) fail(ErrorKind::value, "no feature in `feature_table_map` uses table ", t);
    if (width < 1 || (rows < 1 && rows != kGrowing)) {
      fail(ErrorKind::value, "table ", t, " has shape (", rows == kGrowing ? "None" : cat(rows),
           ", ", width, "), but must have at least one row and one column");
    }
    if (config.pooling == Pooling::none && width != config.tables[0].width) {
      fail(ErrorKind::value, "pooling='none' needs tables of one width, but table 0 has ",
           config.tables[0].width, " and table ", t, " has ", width);
    }
    if (rows == kGrowing && config.context.type != DeviceType::cpu) {
      fail(ErrorKind::value, "table ", t, " is a growing table (rows=None), which only the CPU ",
           "can hold, but `ctx` is ", config.context, "; use mx.cpu(), or give it a size");
    }
  }
}

std::vector<index_t> columns_of(const BagsConfig& config) {
  std::vector<index_t> columns{0};
  for (index_t table : config.feature_tables) {
    columns.push_back(checked_add(columns.back(), config.tables[table].width));
  }
  return columns;
}

namespace {

const BagsConfig& checked(const BagsConfig& config) {
  if (config.slices.empty()) check_config(config);
  return config;
}

[[noreturn]] void refuse_repeated_key(index_t table) {
  fail(ErrorKind::value, "the keys loaded for table ", table,
       " hold a key twice; they must be distinct");
}

// Holds off lookups and forks.
struct WriteLock {
  explicit WriteLock(const Model& model) : guard(model.mutex) {}

  const std::unique_lock<FairMutex> guard;
  const CriticalSection section;
};

// Bags that have reached the memory limit can still be saved: their lists may pass it, and a few
// rows at a time.
class Locked final : public Bags::Contents {
 public:
  explicit Locked(std::shared_ptr<Model> model) : model_(model), guard_(model->mutex) {}

  index_t steps() const override { return model_->steps; }
  Array read(index_t t, TablePart part, const Array& ids, index_t first,
             index_t last) const override {
    const Table& table = model_->table(t);
    if (!table.has(part)) return {};
    std::optional<IgnoreMemoryLimit> unlimited;
    if ((last - first) * table.row_bytes(part) <= 2 * kMiB) unlimited.emplace();
    if (first == last) return Array::zeros(table.spec_of(part, 0), model_->config.context);
    return ids ? table.read(part, ids.rows(first, last))
               : copy_of(table.part(part).rows(first, last));
  }
  Array ids(index_t t) const override {
    const IgnoreMemoryLimit unlimited;
    return model_->table(t).ids();
  }
  Array waiting(index_t t) const override {
    const IgnoreMemoryLimit unlimited;
    return model_->table(t).waiting();
  }
  Array totals(index_t t) const override { return model_->table(t).totals(); }

  std::string position() const override {
    const SaveLock lock(*model_);
    return model_->has_changes() ? "" : model_->position;
  }
  std::string promised() const override {
    const SaveLock lock(*model_);
    return model_->promised_versions == model_->versions() ? model_->promised : "";
  }
  std::vector<TableEdit> changes(std::string& follows) const override {
    const IgnoreMemoryLimit unlimited;
    const PauseRecording pause;
    const SaveLock lock(*model_);
    std::vector<TableEdit> edits;
    follows = model_->position;
    if (follows.empty()) return edits;
    for (const auto& table : model_->tables) edits.push_back(table->changes());
    return edits;
  }
  void mark_saved(const std::string& position) const override {
    const SaveLock lock(*model_);
    model_->mark_saved(position);
  }

 private:
  const std::shared_ptr<Model> model_;
  const std::shared_lock<FairMutex> guard_;
};

template <class Kind>
Kind& table_as(const Model& model, index_t number) {
  if (auto* table = dynamic_cast<Kind*>(&model.table(number))) return *table;
  fail(ErrorKind::value, "table ", number, " is of another kind");
}

}  // namespace

Model::Model(const BagsConfig& config, bool blank)
    : config(checked(config)),
      columns(columns_of(config)),
      learning_rate(config.training.learning_rate),
      accumulator(std::make_shared<Accumulator>()),
      needs_combiner(Combiner::is_needed(config)) {
  for (index_t t = 0; t < std::ssize(config.tables); ++t) {
    try {
      if (config.tables[t].rows == kGrowing) {
        tables.push_back(std::make_unique<HashedTable>(config, t));
      } else {
        tables.push_back(std::make_unique<FixedTable>(config, t, blank));
      }
    } catch (const Error& error) {
      if (error.kind != ErrorKind::memory) throw;
      const bool could_be_lazy =
          config.settings[t].init != Initializer::zeros && config.context.type == DeviceType::cpu;
      fail(error.kind, "table ", t, ": ", error.what(),
           could_be_lazy ? ". For bags, use init='zeros' or rows=None" : "");
    }
  }
}

}  // namespace bags

Bags::Bags(const BagsConfig& config, bool blank)
    : model_(bags::with_call_scope("EmbeddingBags", config.context, {},
                                   [&] { return std::make_shared<bags::Model>(config, blank); })) {}

Array Bags::forward(const Array& indices, const Array& offsets, const Array& weights,
                    BagsCall* call) const {
  return bags::with_call_scope("EmbeddingBags", model_->config.context,
                               std::array{indices, offsets, weights},
                               [&] { return model_->forward(indices, offsets, weights, call); });
}

Array Bags::rows(index_t table, const Array& ids) const {
  return bags::with_call_scope("EmbeddingBags.rows", model_->config.context, {&ids, 1},
                               [&] { return model_->rows(table, ids); });
}

Array Bags::part(index_t table, TablePart part) const {
  const bags::Table& own = model_->table(table);
  if (own.keyed) {
    fail(ErrorKind::value, "EmbeddingBags.weights: table ", table,
         model_->config.tables[table].rows == kGrowing
             ? cat(" is a growing table, so its rows are not one array; read them with rows(",
                   table, ", ids) and keys(", table, ")")
             : cat(" is mapped, and its file has only the rows that were written; read them with ",
                   "rows(", table, ", ids)"));
  }
  const Array array = own.part(part);
  return array && model_->is_mapped ? read_only_alias(array) : array;
}

Array Bags::contains(index_t table, const Array& ids) const {
  const BagsConfig& config = model_->config;
  return bags::with_call_scope("EmbeddingBags.contains", config.context, {&ids, 1}, [&] {
    const PauseRecording pause;
    Array rows = copy_of(bags::checked_integers(ids, "keys", config.context).flat(), DType::int64);
    index_t end = config.tables.at(table).rows;
    if (end == kGrowing) {
      const Array keys = std::exchange(rows, empty_like(rows, rows.shape()));
      const std::shared_lock guard(model_->mutex);
      model_->table(table).find_slots(rows, keys, 0, keys.size());
      end = INT64_MAX;
    }
    const Array within = call("broadcast_greater_equal", {rows, number_like(rows, 0)}) *
                         call("broadcast_lesser", {rows, number_like(rows, end)});
    return copy_of(within, DType::boolean).reshaped(ids.shape());
  });
}

TableStats Bags::stats(index_t table) const {
  const std::shared_lock guard(model_->mutex);
  const bags::SaveLock lock(*model_);
  TableStats stats = model_->table(table).stats();
  if (const index_t rows = model_->config.tables[table].rows; rows != kGrowing)
    stats = {rows, stats.bytes};
  return stats;
}

std::function<void()> Bags::plan_edits(const std::vector<TableEdit>& edits,
                                       const DeltaLink* link) const {
  return model_->plan_edits(edits, link);
}

std::pair<index_t, index_t> Bags::loans(index_t table) const {
  if (model_->table(table).keyed || model_->is_mapped) return {};
  const Array weights = model_->table(table).part(TablePart::weights);
  return {weights.storage().loans, weights.storage().loans_ever};
}

void Bags::note_write(index_t table) const { model_->table(table).count_write(); }

Bags Bags::quantized(Quantization quantization, const std::string& name) const {
  return Bags(bags::with_call_scope("EmbeddingBags.quantize", model_->config.context, {},
                                    [&] { return model_->quantized(quantization, name); }));
}

double Bags::learning_rate() const { return model_->learning_rate; }
void Bags::set_learning_rate(double rate) const { model_->learning_rate = rate; }

std::unique_ptr<Bags::Contents> Bags::contents() const {
  return std::make_unique<bags::Locked>(model_);
}

void Bags::restore(std::uint64_t seed, index_t steps, const std::vector<TableState>& states) const {
  bags::Model& model = *model_;
  if (model.is_mapped) fail(ErrorKind::value, "mapped bags are read-only");
  // All that can fail comes first. A growing table is built beside the one that it replaces.
  std::map<index_t, bags::HashedTable> grown;
  std::vector<std::pair<Array, Array>> copies;
  for (index_t t = 0; t < std::ssize(states); ++t) {
    const TableState& state = states[t];
    if (!state.weights) continue;
    bags::HashedTable* hashed = nullptr;
    if (model.table(t).keyed) {
      hashed = &grown.try_emplace(t, model.config, t).first->second;
      if (!hashed->add_keys(state.ids, state.ids.size())) bags::refuse_repeated_key(t);
      const TableEdit counts{{.waiting = state.waiting, .totals = state.totals}};
      hashed->plan_edit(bags::checked_edit(model, t, counts, true), 0, true)();
      if (!state.usage) hashed->stamp_all(steps);
    }
    for (TablePart part : bags::kParts) {
      const Array own = hashed ? hashed->loaded_part(part) : model.table(t).part(part);
      const Array& given = state.part(part);
      if (!own || (given && own.same_elements(given))) continue;
      if (given) bags::check_fits(own.spec(), given, t);
      own.writable();
      if (!hashed) {
        copies.emplace_back(own, given);
      } else if (given) {
        assign(own, given);
      }
    }
  }
  const bags::WriteLock lock(model);
  for (const auto& [own, given] : copies) given ? assign(own, given) : device_of(own).zero(own);
  for (auto& [t, table] : grown) bags::table_as<bags::HashedTable>(model, t).swap(table);
  model.config.seed = seed;
  model.steps = steps;
  model.position.clear();
  for (index_t t = 0; t < std::ssize(model.tables); ++t) {
    model.table(t).reseed(model.config, t);
    model.table(t).count_write();
  }
}

void Bags::share_weights(index_t table, const Array& weights) const {
  bags::check_fits(part(table, TablePart::weights).spec(), weights, table);
  if (!weights.context().shares_memory_with(model_->config.context)) {
    fail(ErrorKind::value, "table ", table, " is on ", weights.context(), ", but its bags are on ",
         model_->config.context);
  }
  bags::table_as<bags::FixedTable>(*model_, table).share_weights(weights);
}

void Bags::map_rows(index_t table, const MappedRows& rows) const {
  const BagsConfig& config = model_->config;
  if (config.optimizer >= 0 || config.context.type != DeviceType::cpu)
    fail(ErrorKind::value, "only bags on the CPU and without an optimizer can be mapped");
  model_->is_mapped = true;
  if (!rows.ids) return share_weights(table, rows.weights);
  const bags::Table& own = model_->table(table);
  const index_t count = rows.ids.size();
  bags::check_fits({{count}, DType::int64}, rows.ids, table);
  bags::check_fits(own.spec_of(TablePart::weights, count), rows.weights, table);
  if (own.has(TablePart::usage))
    bags::check_fits(own.spec_of(TablePart::usage, count), rows.usage, table);
  if (config.tables[table].rows == kGrowing) {
    bags::check_fits({{count / 4 + 2}, DType::int64}, rows.buckets, table);
    bags::check_fits({{count, 2}, DType::int64}, rows.index, table);
  }
  model_->tables[table] = std::make_unique<bags::MappedTable>(config, table, rows);
}

void Bags::set_steps(index_t steps) const { model_->steps = steps; }

void Bags::write(index_t table, TablePart part, const Array& ids, index_t first,
                 const Array& values) const {
  const bags::WriteLock lock(*model_);
  auto* const hashed = dynamic_cast<bags::HashedTable*>(&model_->table(table));
  const Array all = hashed ? hashed->loaded_part(part) : model_->table(table).part(part);
  const index_t last = first + values.shape()[0];
  if (ids) {
    const Array list = copy_to(ids.rows(first, last), all.context());
    const Lookup rows{hashed ? hashed->rows_of_keys(list) : list, {.extent = all.shape()[0]}};
    return put_rows(all, rows, copy_to(values, all.context()));
  }
  if (first == 0) all.writable();  // Refuses now what would not fit, and asks for huge pages.
  assign(all.rows(first, last), values);
}

void Bags::add_keys(index_t number, const Array& keys) const {
  auto& table = bags::table_as<bags::HashedTable>(*model_, number);
  for (index_t first = 0; first < keys.size(); first += kMiB) {
    allow_interrupt();
    const bags::WriteLock lock(*model_);
    if (!table.add_keys(keys.rows(first, min(keys.size(), first + kMiB)), keys.size() - first))
      bags::refuse_repeated_key(number);
  }
}

}  // namespace widend
