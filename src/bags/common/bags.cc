// Making bags, and the public handle on them.
#include <map>

#include "bags/common/accumulator.h"
#include "bags/common/call_scope.h"
#include "core/critical_section.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"

namespace widend {
namespace bags {

void check_config(const BagsConfig& config) {
  const index_t count = std::ssize(config.tables);
  if (count == 0) fail(ErrorKind::value, "`tables` must list at least one (rows, dim)");
  if (!is_float(config.dtype)) {
    fail(ErrorKind::type, "`dtype` must be float32, float64, float16 or bfloat16, not ",
         config.dtype);
  }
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

void check_fits(const Array& own, const Array& given, index_t table) {
  if (given.is_dense() && given.shape() == own.shape() && given.dtype() == own.dtype()) return;
  fail(ErrorKind::value, "table ", table, " needs ", own.dtype(), " of shape ", own.shape(),
       ", not ", given.dtype(), " of shape ", given.shape());
}

// Holds off lookups and forks.
struct WriteLock {
  explicit WriteLock(const Model& model) : guard(model.mutex) {}

  const std::unique_lock<FairMutex> guard;
  const CriticalSection section;
};

class Locked final : public Bags::Contents {
 public:
  explicit Locked(std::shared_ptr<const Model> model) : model_(model), guard_(model->mutex) {}

  index_t steps() const override { return model_->steps; }
  Array read(index_t t, TablePart part, const Array& ids, index_t first,
             index_t last) const override {
    const Array all = model_->tables.at(t).part(part);
    if (!all) return {};
    // Bags that have reached the memory limit can still be saved, a few rows at a time.
    std::optional<IgnoreMemoryLimit> unlimited;
    if ((last - first) * model_->tables[t].row_bytes(part) <= 2 * kMiB) unlimited.emplace();
    return ids ? rows_of(all, {ids.rows(first, last), {.extent = all.shape()[0]}})
               : copy_of(all.rows(first, last));
  }
  Array keys(index_t t) const override { return model_->tables.at(t).keys().keys(); }
  Array written_rows(index_t t) const override { return model_->tables.at(t).written_rows(); }

 private:
  const std::shared_ptr<const Model> model_;
  const std::shared_lock<FairMutex> guard_;
};

}  // namespace

Model::Model(const BagsConfig& config, bool blank)
    : config(checked(config)),
      columns(columns_of(config)),
      learning_rate(config.training.learning_rate),
      accumulator(std::make_shared<Accumulator>()) {
  for (index_t t = 0; t < std::ssize(config.tables); ++t) {
    try {
      tables.emplace_back(config, t, blank);
    } catch (const Error& error) {
      if (error.kind != ErrorKind::memory) throw;
      const bool could_be_lazy = !config.start_at_zero && config.context.type == DeviceType::cpu;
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
  if (model_->tables.at(table).growing) {
    fail(ErrorKind::value, "EmbeddingBags.weights: table ", table,
         " is a growing table, so its rows are not one array; read them with rows(", table,
         ", ids) and keys(", table, ")");
  }
  return model_->tables[table].part(part);
}

Bags Bags::quantized(Quantization quantization) const {
  return Bags(bags::with_call_scope("EmbeddingBags.quantize", model_->config.context, {},
                                    [&] { return model_->quantized(quantization); }));
}

double Bags::learning_rate() const { return model_->learning_rate; }
void Bags::set_learning_rate(double rate) const { model_->learning_rate = rate; }

std::unique_ptr<Bags::Contents> Bags::contents() const {
  return std::make_unique<bags::Locked>(model_);
}

void Bags::restore(std::uint64_t seed, index_t steps, const std::vector<TableState>& states) const {
  bags::Model& model = *model_;
  // All that can fail comes first. A growing table is built beside the one that it replaces.
  std::map<index_t, bags::Table> grown;
  std::vector<std::pair<Array, Array>> copies;
  for (index_t t = 0; t < std::ssize(states); ++t) {
    const TableState& state = states[t];
    if (!state.weights) continue;
    bags::Table* table = &model.tables.at(t);
    if (table->growing) {
      table = &grown.try_emplace(t, model.config, t, true).first->second;
      table->reserve(state.keys.size());
      if (!table->add_keys(state.keys)) bags::refuse_repeated_key(t);
    }
    const Array parts[] = {state.weights, state.momentum, state.squares};
    for (TablePart part : bags::kParts) {
      const Array own = table->part(part), &given = parts[static_cast<int>(part)];
      if (!own || (given && own.same_elements(given))) continue;
      if (given) bags::check_fits(own, given, t);
      own.writable();
      if (!table->growing) {
        copies.emplace_back(own, given);
      } else if (given) {
        assign(own, given);
      }
    }
  }
  const bags::WriteLock lock(model);
  for (const auto& [own, given] : copies) given ? assign(own, given) : device_of(own).zero(own);
  for (auto& [t, table] : grown) model.tables[t].swap_rows(table);
  model.config.seed = seed;
  model.steps = steps;
  for (index_t t = 0; t < std::ssize(model.tables); ++t) {
    model.tables[t].reseed(model.config, t);
    model.tables[t].count_write();
  }
}

void Bags::share_weights(index_t table, const Array& weights) const {
  bags::check_fits(part(table, TablePart::weights), weights, table);
  if (!weights.context().shares_memory_with(model_->config.context)) {
    fail(ErrorKind::value, "table ", table, " is on ", weights.context(), ", but its bags are on ",
         model_->config.context);
  }
  model_->tables[table].share_weights(weights);
}

void Bags::set_steps(index_t steps) const { model_->steps = steps; }

void Bags::write(index_t table, TablePart part, const Array& ids, index_t first,
                 const Array& values) const {
  const bags::WriteLock lock(*model_);
  const Array all = model_->tables.at(table).part(part);
  const index_t last = first + values.shape()[0];
  if (ids) {
    const Lookup rows{copy_to(ids.rows(first, last), all.context()), {.extent = all.shape()[0]}};
    return put_rows(all, rows, copy_to(values, all.context()));
  }
  if (first == 0) all.writable();  // Refuses now what would not fit, and asks for huge pages.
  assign(all.rows(first, last), values);
}

void Bags::add_keys(index_t number, const Array& keys) const {
  bags::Table& table = model_->tables.at(number);
  for (index_t first = 0; first < keys.size(); first += kMiB) {
    allow_interrupt();
    const bags::WriteLock lock(*model_);
    table.reserve(keys.size() - first);
    if (!table.add_keys(keys.rows(first, min(keys.size(), first + kMiB))))
      bags::refuse_repeated_key(number);
  }
}

}  // namespace widend
