// Looking a batch up.
#include "bags/common/backend.h"
#include "bags/common/batch.h"
#include "bags/common/call.h"
#include "bags/common/combiner.h"
#include "device/transfer.h"
#include "ops/common/ops.h"

namespace widend::bags {
namespace {

Feature prepare_feature(const Table& table, const Array& ids, const Array& slots, const Run& run,
                        bool is_recorded) {
  Feature feature = table.prepare(ids, slots, run);
  if (table.settings.unseen_is_zero && !is_recorded) feature.initial = {};
  return feature;
}

}  // namespace

void Model::pool(const Array& out, Batch& batch, bool is_recorded) const {
  if (has_keyed_tables())
    batch.slots = Array::uninitialized(batch.ids.shape(), DType::int64, config.context);
  const Pooling pooling = batch.is_flat ? Pooling::sum : config.pooling;
  const std::shared_lock guard(mutex);
  PoolJob job{{},          format(),      pooling,       batch.ids,
              batch.slots, batch.offsets, batch.weights, batch.ids_are_checked};
  job.features.reserve(batch.runs.size());
  batch.versions.reserve(tables.size());
  index_t column = 0;
  for (const Run& run : batch.runs) {
    const Table& own = *tables[run.table];
    job.features.push_back(prepare_feature(own, batch.ids, batch.slots, run, is_recorded));
    job.features.back().column = column;
    if (pooling != Pooling::none) column += own.width * (batch.is_flat ? run.bags : 1);
  }
  for (const auto& own : tables) batch.versions.push_back(own->version());
  if (batch.runs.empty()) return;
  if (const auto bad = bags::pool(device(), out, job)) refuse_id(config, batch, *bad);
}

Array Model::forward(const Array& indices, const Array& offsets, const Array& weights,
                     BagsCall* kept) {
  const PauseRecording pause;
  const bool records = kept || pause.was_recording, is_keyed = has_keyed_tables();
  Batch batch =
      checked_batch(config, indices, offsets, weights, records || needs_combiner, is_keyed);
  // A mapped lazy table would take any id as a key.
  if (!batch.ids_are_checked && (needs_combiner || (is_mapped && is_keyed))) {
    if (const auto bad = find_bad_id(config, batch)) refuse_id(config, batch, *bad);
  }
  Array out;
  if (needs_combiner) {
    batch = Combiner::flatten(config, batch);
    const Array sums =
        Array::uninitialized({batch.combiner->sums()}, format().real(), config.context);
    pool(sums, batch, records);
    out = astype(batch.combiner->combine(sums, records ? &batch.winners : nullptr),
                 format().result());
  } else {
    out = Array::uninitialized(config.pooling != Pooling::none
                                   ? Shape{batch.size, columns.back()}
                                   : Shape{indices.size(), tables[0]->width},
                               format().result(), config.context);
    pool(out, batch, records);
  }
  if (kept) {
    *kept = {std::make_shared<Call>(shared_from_this(), std::move(batch)), out};
  } else if (pause.was_recording) {
    record(*this, std::make_shared<Call>(shared_from_this(), std::move(batch)), weights, out);
  }
  return out;
}

Array Model::rows(index_t number, const Array& ids) const {
  const PauseRecording pause;
  const Array list = checked_integers(ids, "ids", config.context).flat();
  if (table(number).keyed) check_ids(config, number, list);
  const std::shared_lock guard(mutex);
  return rows_while_locked(number, list, pause.was_recording)
      .reshaped(ids.shape() + Shape{table(number).width});
}

Array Model::rows_while_locked(index_t number, const Array& list, bool is_recorded,
                               bool are_checked) const {
  const Table& own = table(number);
  const Array ids = own.keyed ? copy_of(list, DType::int64) : list;
  const Array slots =
      own.keyed ? Array::uninitialized(ids.shape(), DType::int64, config.context) : Array();
  const Array out =
      Array::uninitialized({ids.size(), own.width}, format().result(), config.context);
  const Feature feature =
      prepare_feature(own, ids, slots, {number, 0, ids.size(), 0, 0}, is_recorded);
  if (const auto bad = bags::pool(
          device(), out, {{feature}, format(), Pooling::none, ids, slots, {}, {}, are_checked})) {
    refuse_id(config, number, ids, *bad);
  }
  return out;
}

}  // namespace widend::bags
