#include "bags/common/batch.h"

#include "device/transfer.h"
#include "ops/common/launch.h"

namespace widend::bags {
namespace {

Array checked_input(const Array& array, std::string_view name, Context context) {
  if (!array.context().shares_memory_with(context)) {
    fail(ErrorKind::value, "`", name, "` is on ", array.context(), ", but the tables are on ",
         context, "; move it with as_in_context");
  }
  return to_dense(array);
}

const Array& flat(const Array& array, std::string_view name) {
  if (array.shape().rank() != 1) {
    fail(ErrorKind::value, "`", name, "` must have one axis, but has shape ", array.shape());
  }
  return array;
}

struct MarkBadOffsets {
  const index_t* offsets;
  index_t ids;
  std::uint8_t* bad;

  WIDEND_INLINE void operator()(index_t bag) const {
    bad[bag] = (offsets[bag + 1] < offsets[bag]) | (offsets[bag + 1] > ids);
  }
};

// The offsets may not be valid, but then it is they that are refused.
template <class Id>
struct MarkIdsOutside {
  const Id* ids;
  const index_t *firsts, *rows;  // For each feature.
  index_t features;
  std::uint8_t* bad;

  WIDEND_INLINE void operator()(index_t i) const {
    bad[i] = ids[i] < 0 || ids[i] >= rows[last_at_most(firsts, features, i)];
  }
};

void mark_bad_ids(const Array& bad, const BagsConfig& config, const Array& ids,
                  const Array& firsts) {
  std::vector<index_t> rows;
  for (index_t table : config.feature_tables) rows.push_back(config.tables[table].rows);
  const Array list = uploaded(rows, ids.context());
  const auto mark = [&]<class Id>() {
    for_each_scalar(device_of(ids), ids.size(),
                    MarkIdsOutside<Id>{ids.data<Id>(), firsts.data<index_t>(), list.data<index_t>(),
                                       std::ssize(rows), bad.writable<std::uint8_t>()});
  };
  ids.dtype() == DType::int64 ? mark.template operator()<index_t>()
                              : mark.template operator()<int>();
}

std::vector<index_t> on_host(const Array& integers) {
  std::vector<index_t> values(integers.size());
  device_of(integers).download(values.data(), integers);
  return values;
}

// Fills in the batch's size and runs. A GPU checks the ids too, so that the call waits only once.
void check_offsets(Batch& batch, const BagsConfig& config) {
  const std::vector<index_t>& tables = config.feature_tables;
  const index_t features = std::ssize(tables);
  const Array& offsets = batch.offsets;
  Device& device = device_of(offsets);
  const index_t bags = offsets.size() - 1, ids = batch.ids.size();
  if (bags < 0 || bags % features != 0) {
    fail(ErrorKind::value, "`offsets` has ", offsets.size(), " entries, but ", features,
         " features need ", features, " * batch_size + 1 entries");
  }
  batch.size = bags / features;
  const Array starts = Array::uninitialized({features + 1}, DType::int64, offsets.context());
  device.copy_strided(starts, StridedView::all_of(starts.shape()), offsets,
                      {0, starts.shape(), {batch.size}});
  const Device::Download deliver_starts = device.download_later(starts);
  batch.ids_are_checked = device.type == DeviceType::gpu;
  const Array bad = Array::uninitialized({bags + (batch.ids_are_checked ? ids : 0)}, DType::uint8,
                                         offsets.context());
  for_each(device, bags, MarkBadOffsets{offsets.data<index_t>(), ids, bad.writable<std::uint8_t>()},
           4);
  if (batch.ids_are_checked) mark_bad_ids(bad.rows(bags, bags + ids), config, batch.ids, starts);
  const std::optional<index_t> first_bad = device.find_outside(bad, 0, 0);
  std::vector<index_t> firsts(features + 1);
  deliver_starts(firsts.data());
  batch.runs.reserve(features);
  for (index_t f = 0; f < features; ++f) {
    batch.runs.push_back({tables[f], firsts[f], firsts[f + 1], f * batch.size, batch.size});
  }

  const auto refuse = [&](index_t at, const auto&... problem) {
    const index_t bag = max(at - 1, 0);
    const std::string role = bags == 0 ? std::string()
                                       : cat(at ? ", the end" : ", the start", " of feature ",
                                             bag / batch.size, ", sample ", bag % batch.size, ",");
    fail(ErrorKind::value, "offsets[", at, "]", role, " is ", element(offsets, at), ", but ",
         problem...);
  };
  if (firsts[0] != 0) refuse(0, "must be 0");
  if (const index_t bag = first_bad.value_or(bags); bag < bags) {
    const auto start = element(offsets, bag).as<index_t>();
    if (element(offsets, bag + 1).as<index_t>() < start)
      refuse(bag + 1, "that bag starts at ", start);
    refuse(bag + 1, "there are only ", ids, " indices");
  }
  if (firsts.back() != ids) refuse(bags, "must be the number of indices, ", ids);
  if (first_bad) refuse_id(config, batch, *first_bad - bags);
}

}  // namespace

Array checked_integers(const Array& array, std::string_view name, Context context) {
  if (array.dtype() != DType::int32 && array.dtype() != DType::int64) {
    fail(ErrorKind::type, "`", name, "` must be int32 or int64, not ", array.dtype(),
         "; create it with dtype='int64'");
  }
  return checked_input(array, name, context);
}

Batch checked_batch(const BagsConfig& config, const Array& indices, const Array& offsets,
                    const Array& weights, bool owned, bool wide) {
  const Context context = config.context;
  Batch batch;
  batch.ids = checked_integers(flat(indices, "indices"), "indices", context);
  if (owned || (wide && indices.dtype() != DType::int64)) {
    batch.ids = copy_of(batch.ids, DType::int64);
  }
  // Always a copy: kernels trust the offsets, which another thread might change after the check.
  batch.offsets =
      copy_of(checked_integers(flat(offsets, "offsets"), "offsets", context), DType::int64);
  check_offsets(batch, config);
  if (!weights) return batch;

  require_dtype(Types::floats, weights.dtype(), "per_sample_weights");
  if (weights.shape() != indices.shape()) {
    fail(ErrorKind::value, "`per_sample_weights` has shape ", weights.shape(),
         ", but `indices` has ", indices.shape());
  }
  batch.weights = checked_input(weights, "per_sample_weights", context);
  const DType real = RowFormat{config.dtype, config.quantization}.real();
  if (owned || weights.dtype() != real) batch.weights = copy_of(batch.weights, real);
  return batch;
}

std::optional<index_t> find_bad_id(const BagsConfig& config, const Batch& batch) {
  for (const Run& run : batch.runs) {
    const index_t rows = config.tables[run.table].rows;
    if (rows == kGrowing) continue;
    const Array ids = batch.ids.rows(run.first, run.last);
    if (const auto bad = device_of(ids).find_outside(ids, 0, rows - 1)) return run.first + *bad;
  }
  return std::nullopt;
}

void check_ids(const BagsConfig& config, index_t table, const Array& ids) {
  const index_t rows = config.tables.at(table).rows;
  if (rows == kGrowing) return;
  if (const auto bad = device_of(ids).find_outside(ids, 0, rows - 1))
    refuse_id(config, table, ids, *bad);
}

void refuse_id(const BagsConfig& config, const Batch& batch, index_t position) {
  const std::vector<index_t> offsets = on_host(batch.offsets);
  const index_t bag = last_at_most(offsets.data(), std::ssize(offsets), position);
  const index_t feature = bag / batch.size, table = config.feature_tables[feature];
  fail(ErrorKind::index, "indices[", position, "], in feature ", feature, ", sample ",
       bag % batch.size, ", is ", element(batch.ids, position), ", but table ", table, " has ",
       config.tables[table].rows, " rows");
}

void refuse_id(const BagsConfig& config, index_t table, const Array& ids, index_t position) {
  fail(ErrorKind::index, "the id at position ", position, " is ", element(ids, position),
       ", but table ", table, " has ", config.tables[table].rows, " rows");
}

}  // namespace widend::bags
