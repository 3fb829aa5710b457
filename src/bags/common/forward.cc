// Looking a batch up.
#include "bags/common/backend.h"
#include "bags/common/batch.h"
#include "bags/common/call.h"
#include "core/threads.h"
#include "device/transfer.h"

namespace widend::bags {
namespace {

// Readies a table for a run's ids.
Feature prepare_feature(const Table& table, const Array& ids, const Array& slots, const Run& run) {
  if (table.growing) {
    find_slots(table, slots, ids, run.first, run.last);
  } else {
    const Array weights = table.part(TablePart::weights);
    const index_t bytes = table.row_bytes(TablePart::weights);
    weights.storage().will_read_scattered(run.last - run.first, bytes, [&](index_t i) {
      const index_t row = IdRule{table.rows()}.clipped(element(ids, run.first + i).as<index_t>());
      return weights.data() + row * bytes;
    });
  }
  return {table.data(TablePart::weights),
          table.rows(),
          table.width,
          0,
          run.first,
          run.last,
          run.first_bag,
          run.bags,
          table.growing,
          table.initial};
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

void Model::pool(const Array& out, Batch& batch) const {
  if (std::ranges::any_of(tables, &Table::growing)) {
    batch.slots = Array::uninitialized(batch.ids.shape(), DType::int64, config.context);
  }
  const std::shared_lock guard(mutex);
  PoolJob job{{},          format(),      config.pooling, batch.ids,
              batch.slots, batch.offsets, batch.weights,  batch.ids_are_checked};
  job.features.reserve(batch.runs.size());
  batch.versions.reserve(tables.size());
  index_t column = 0;
  for (const Run& run : batch.runs) {
    const Table& table = tables[run.table];
    job.features.push_back(prepare_feature(table, batch.ids, batch.slots, run));
    job.features.back().column = column;
    if (config.pooling != Pooling::none) column += table.width * (batch.is_flat ? run.bags : 1);
  }
  for (const Table& table : tables) batch.versions.push_back(table.version());
  if (batch.runs.empty()) return;
  if (const auto bad = bags::pool(device(), out, job)) refuse_id(config, batch, *bad);
}

Array Model::forward(const Array& indices, const Array& offsets, const Array& weights,
                     BagsCall* kept) {
  const PauseRecording pause;
  Batch batch = checked_batch(config, indices, offsets, weights, kept || pause.was_recording);
  const bool pooled = config.pooling != Pooling::none;
  const Array out = Array::uninitialized(
      pooled ? Shape{batch.size, columns.back()} : Shape{indices.size(), tables[0].width},
      format().result(), config.context);
  pool(out, batch);
  if (kept) {
    *kept = {std::make_shared<Call>(shared_from_this(), std::move(batch)), out};
  } else if (pause.was_recording) {
    record(*this, std::make_shared<Call>(shared_from_this(), std::move(batch)), weights, out);
  }
  return out;
}

Array Model::rows(index_t table, const Array& ids) const {
  const Array list = checked_integers(ids, "ids", config.context).flat();
  const std::shared_lock guard(mutex);
  return rows_while_locked(table, list).reshaped(ids.shape() + Shape{tables[table].width});
}

Array Model::rows_while_locked(index_t number, const Array& list, bool are_checked) const {
  const Table& table = tables.at(number);
  const Array ids = table.growing ? copy_of(list, DType::int64) : list;
  const Array slots =
      table.growing ? Array::uninitialized(ids.shape(), DType::int64, config.context) : Array();
  const Array out =
      Array::uninitialized({ids.size(), table.width}, format().result(), config.context);
  const Feature feature = prepare_feature(table, ids, slots, {number, 0, ids.size(), 0, 0});
  if (const auto bad = bags::pool(
          device(), out, {{feature}, format(), Pooling::none, ids, slots, {}, {}, are_checked})) {
    refuse_id(config, number, ids, *bad);
  }
  return out;
}

}  // namespace widend::bags
