// Making bags, and the public handle on them.
#include "bags/common/call_scope.h"
#include "bags/common/model.h"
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
      learning_rate(config.training.learning_rate) {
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

Array Bags::forward(const Array& indices, const Array& offsets, const Array& weights) const {
  return bags::with_call_scope("EmbeddingBags", model_->config.context,
                               std::array{indices, offsets, weights},
                               [&] { return model_->forward(indices, offsets, weights); });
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

void Bags::restart(std::uint64_t seed) const {
  const bags::WriteLock lock(*model_);
  model_->config.seed = seed;
  for (index_t t = 0; t < std::ssize(model_->tables); ++t) {
    model_->tables[t].restart(model_->config, t);
  }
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
    if (!table.add_keys(keys.rows(first, min(keys.size(), first + kMiB)))) {
      fail(ErrorKind::value, "the keys loaded for table ", number,
           " hold a key twice; they must be distinct");
    }
  }
}

}  // namespace widend
