// Checking a batch and looking it up.
#include "bags/call.h"
#include "core/transfer.h"
#include "ops/launch.h"

namespace widend::bags {
namespace {

Array checked_input(const Array& array, std::string_view name, Context context) {
  if (!array.context().shares_memory_with(context)) {
    fail(ErrorKind::value, "`", name, "` is on ", array.context(), ", but the tables are on ",
         context, "; move it with as_in_context");
  }
  return to_dense(array);
}

Array checked_integers(const Array& array, std::string_view name, Context context) {
  if (array.dtype() != DType::int32 && array.dtype() != DType::int64) {
    fail(ErrorKind::type, "`", name, "` must be int32 or int64, not ", array.dtype(),
         "; create it with dtype='int64'");
  }
  return checked_input(array, name, context);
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

std::vector<index_t> on_host(const Array& integers) {
  std::vector<index_t> values(integers.size());
  device_of(integers).download(values.data(), integers);
  return values;
}

// Fills in the batch's size and starts.
void check_offsets(Batch& batch, index_t features) {
  const Array& offsets = batch.offsets;
  Device& device = device_of(offsets);
  const index_t bags = offsets.size() - 1, ids = batch.ids.size();
  if (bags < 0 || bags % features != 0) {
    fail(ErrorKind::value, "`offsets` has ", offsets.size(), " entries, but ", features,
         " features need ", features, " x batch size + 1");
  }
  batch.size = bags / features;
  const Array starts = Array::uninitialized({features + 1}, DType::int64, offsets.context());
  device.copy_strided(starts.shape(), {starts, 0, {1}}, {offsets, 0, {batch.size}});
  batch.starts = on_host(starts);

  const auto refuse = [&](index_t at, const auto&... problem) {
    const index_t bag = greater(at - 1, 0);
    const std::string role = bags == 0 ? std::string()
                                       : cat(at ? ", the end" : ", the start", " of feature ",
                                             bag / batch.size, ", sample ", bag % batch.size, ",");
    fail(ErrorKind::value, "offsets[", at, "]", role, " is ", element(offsets, at), ", but ",
         problem...);
  };
  if (batch.starts[0] != 0) refuse(0, "must be 0");
  const Array bad = Array::uninitialized({bags}, DType::uint8, offsets.context());
  for_each(device, bags, MarkBadOffsets{offsets.data<index_t>(), ids, bad.writable<std::uint8_t>()},
           4);
  if (const auto bag = device.find_outside(bad, 0, 0)) {
    const auto start = element(offsets, *bag).as<index_t>();
    if (element(offsets, *bag + 1).as<index_t>() < start) {
      refuse(*bag + 1, "that bag starts at ", start);
    }
    refuse(*bag + 1, "there are only ", ids, " indices");
  }
  if (batch.starts.back() != ids) refuse(bags, "must be the number of indices, ", ids);
}

Batch checked_batch(const Model& model, const Array& indices, const Array& offsets,
                    const Array& weights, bool owned) {
  const Context context = model.config.context;
  Batch batch;
  batch.ids = checked_integers(flat(indices, "indices"), "indices", context);
  const bool grows = std::ranges::any_of(model.tables, &Table::growing);
  if (owned || (grows && indices.dtype() != DType::int64)) {
    batch.ids = copy_of(batch.ids, DType::int64);
  }
  // Always a copy: kernels trust the offsets, which another thread might change after the check.
  batch.offsets =
      copy_of(checked_integers(flat(offsets, "offsets"), "offsets", context), DType::int64);
  check_offsets(batch, model.features());
  if (grows) batch.slots = Array::uninitialized(indices.shape(), DType::int64, context);
  if (!weights) return batch;

  require_dtype(Types::floats, weights.dtype(), "per_sample_weights");
  if (weights.shape() != indices.shape()) {
    fail(ErrorKind::value, "`per_sample_weights` has shape ", weights.shape(),
         ", but `indices` has ", indices.shape());
  }
  batch.weights = checked_input(weights, "per_sample_weights", context);
  const DType real = model.format().real();
  if (owned || weights.dtype() != real) batch.weights = copy_of(batch.weights, real);
  return batch;
}

[[noreturn]] void refuse_id(const Model& model, const Batch& batch, index_t position) {
  const std::vector<index_t> offsets = on_host(batch.offsets);
  const index_t bag = last_at_most(offsets.data(), std::ssize(offsets), position);
  const index_t feature = bag / batch.size;
  fail(ErrorKind::index, "indices[", position, "], in feature ", feature, ", sample ",
       bag % batch.size, ", is ", element(batch.ids, position), ", but table ",
       model.config.feature_tables[feature], " has ", model.table_of(feature).rows(), " rows");
}

// Readies a table for the ids at [first, last).
Feature prepare_feature(const Table& table, const Array& ids, const Array& slots, index_t first,
                        index_t last) {
  if (table.growing) {
    find_slots(table, slots, ids, first, last);
  } else {
    const Array weights = table.part(TablePart::weights);
    const index_t bytes = table.row_bytes(TablePart::weights);
    weights.storage().will_read_scattered(last - first, bytes, [&](index_t i) {
      const index_t row = IdRule{table.rows()}.clipped(element(ids, first + i).as<index_t>());
      return weights.data() + row * bytes;
    });
  }
  return table.feature(first, last);
}

// Puts the call on the tape, if there is anything for a backward pass to do.
void record(Model& model, Batch batch, const Array& weights, const Array& out) {
  // A growing table, and weights that were not given, are stood in for by a constant.
  const Array constant = batch.offsets;
  std::vector<Array> inputs{weights ? weights : constant};
  for (const Table& table : model.tables) {
    inputs.push_back(table.growing ? constant : table.part(TablePart::weights));
    batch.versions.push_back(table.version());
  }
  const auto call = std::make_shared<Call>(model.shared_from_this(), std::move(batch));
  if (auto step = begin_step(call, inputs)) finish_step(std::move(step), {&out, 1});
}

}  // namespace

void find_slots(const Table& table, const Array& slots, const Array& ids, index_t first,
                index_t last) {
  index_t* rows = slots.writable<index_t>() + first;
  const index_t* keys = ids.data<index_t>() + first;
  parallel_for(last - first, grain_for(128), [&](index_t from, index_t to) {
    table.keys().find(rows + from, keys + from, to - from);
  });
}

Array Model::forward(const Array& indices, const Array& offsets, const Array& weights) {
  const Pause pause;
  Batch batch = checked_batch(*this, indices, offsets, weights, pause.was_recording);
  const bool pooled = config.pooling != Pooling::none;
  const Array out = Array::uninitialized(
      pooled ? Shape{batch.size, columns.back()} : Shape{indices.size(), tables[0].width},
      format().result(), config.context);

  const std::shared_lock guard(mutex);
  PoolJob job{{},        format(),    config.pooling, batch.size,
              batch.ids, batch.slots, batch.offsets,  batch.weights};
  for (index_t f = 0; f < features(); ++f) {
    job.features.push_back(
        prepare_feature(table_of(f), batch.ids, batch.slots, batch.starts[f], batch.starts[f + 1]));
    job.features.back().column = pooled ? columns[f] : 0;
  }
  if (const auto bad = device().pool(out, job)) refuse_id(*this, batch, *bad);
  if (pause.was_recording) record(*this, std::move(batch), weights, out);
  return out;
}

Array Model::rows(index_t table, const Array& ids) const {
  const Array list = checked_integers(ids, "ids", config.context).flat();
  const std::shared_lock guard(mutex);
  return rows_while_locked(table, list).reshaped(ids.shape() + Shape{tables[table].width});
}

Array Model::rows_while_locked(index_t number, const Array& list) const {
  const Table& table = tables.at(number);
  const Array ids = table.growing ? copy_of(list, DType::int64) : list;
  const Array slots =
      table.growing ? Array::uninitialized(ids.shape(), DType::int64, config.context) : Array();
  const Array out =
      Array::uninitialized({ids.size(), table.width}, format().result(), config.context);
  const Feature feature = prepare_feature(table, ids, slots, 0, ids.size());
  if (const auto bad = device().pool(out, {{feature}, format(), Pooling::none, 0, ids, slots})) {
    fail(ErrorKind::index, "the id at position ", *bad, " is ", element(ids, *bad), ", but table ",
         number, " has ", table.rows(), " rows");
  }
  return out;
}

}  // namespace widend::bags
