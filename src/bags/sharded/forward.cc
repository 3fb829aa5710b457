// Making sharded bags and looking ids up in them, and the public handles.
#include "bags/common/batch.h"
#include "bags/common/call_scope.h"
#include "bags/common/combiner.h"
#include "bags/sharded/model.h"
#include "device/cpu/cpu_device.h"
#include "device/transfer.h"
#include "ops/common/ops.h"

namespace widend {
namespace sharded {
namespace {

Array on_host(const Array& array) {
  return array && array.context().type != DeviceType::cpu ? copy_to(array, Context{}) : array;
}

// Without pooling an owner is asked for each distinct row once, so it could not count occurrences.
bool needs_combiner(const BagsConfig& config) {
  return bags::Combiner::is_needed(config) ||
         (config.pooling == Pooling::none &&
          std::ranges::any_of(config.settings, &TableSettings::counts_occurrences));
}

}  // namespace

Model::Model(Layout given, PartitionLimits limits, std::shared_ptr<Communicator> others, bool blank)
    : layout(std::move(given)),
      limits(limits),
      communicator(std::move(others)),
      name(communicator->sequence_number()),
      local(std::make_shared<bags::Model>(layout.local_config(communicator->rank), blank)) {
  if (limits.ids < 1 || limits.unique_ids < 1)
    fail(ErrorKind::value,
         "the limits on ids and unique ids per partition must be at least 1, but are ", limits.ids,
         " and ", limits.unique_ids);
  if (std::ranges::count(layout.placements, Split::column, &Placement::split) > 0)
    local->column_holders = communicator;
}

std::shared_ptr<const Input> Model::route(const Array& indices, const Array& offsets,
                                          const Array& weights) {
  const PauseRecording pause;
  // Routing is the host's work, so arrays are welcome from any device.
  BagsConfig config = layout.config;
  config.context = {};
  bags::Batch batch =
      bags::checked_batch(config, on_host(indices), on_host(offsets), on_host(weights), true);
  if (const auto bad = bags::find_bad_id(layout.config, batch))
    bags::refuse_id(config, batch, *bad);
  if (needs_combiner(config)) batch = bags::Combiner::flatten(config, batch);
  const bool takes_rows = config.pooling == Pooling::none && !batch.is_flat;
  const Partials partials = takes_rows ? Partials::of_rows : Partials::of_bags;
  communicator->agree(cat("preprocessing for bags ", name));
  const index_t number = communicator->sequence_number();
  Routing routing(layout, *communicator, std::move(batch), partials, limits);
  return std::shared_ptr<Input>(new Input{shared_from_this(), number, std::move(routing), weights});
}

Array Model::look_up(const Routing& routing, const Shape& shape, bool is_recorded,
                     std::vector<bags::Batch>& served) const {
  const Array sums = cpu::scratch(shape, layout.real);
  const bool pooled = routing.partials == Partials::of_bags;
  if (pooled || limits.drops) device_of(sums).zero(sums);
  for (const Exchange& exchange : routing.exchanges) {
    scatter_replies(
        sums, routing, exchange,
        exchange.forward_all_to_all(*local, *communicator, is_recorded, served.emplace_back()));
  }
  return sums;
}

Array Model::as_result(const Array& values) const {
  const Array result = astype(values, layout.config.dtype);
  return layout.config.context == result.context() ? result
                                                   : copy_to(result, layout.config.context);
}

Array Model::forward(const std::shared_ptr<const Input>& input, BagsCall* kept) {
  const PauseRecording pause;
  if (!input || input->model.get() != this)
    fail(ErrorKind::value,
         "other bags preprocessed this batch; call `preprocess` on the bags that look it up");
  const bool records = kept || pause.was_recording;
  communicator->agree(
      cat(records ? "a recorded" : "an unrecorded", " lookup of batch ", input->number));
  const Routing& routing = input->routing;
  const bags::Combiner* combiner = routing.batch.combiner.get();
  const Shape shape = combiner ? Shape{combiner->sums()}
                      : routing.partials == Partials::of_bags
                          ? Shape{routing.batch.size, layout.columns.back()}
                          : Shape{routing.batch.ids.size(), layout.config.tables[0].width};
  std::vector<bags::Batch> served;
  Array values = look_up(routing, shape, records, served), winners;
  if (combiner) {
    values = combiner->combine(values, records ? &winners : nullptr);
  } else if (routing.partials == Partials::of_bags && layout.config.pooling != Pooling::sum) {
    divide_bags(values, layout, routing.batch);
  }
  const Array out = as_result(values);
  if (records) record(shared_from_this(), input, std::move(served), winners, out, kept);
  return out;
}

Array Model::rows(index_t table, const Array& ids) const {
  const PauseRecording pause;
  const index_t width = layout.config.tables.at(table).width;
  const Array list =
      copy_of(bags::checked_integers(on_host(ids), "ids", Context{}).flat(), DType::int64);
  index_t bounds[] = {0, list.size()};
  bags::Batch batch{.size = 1,
                    .ids = list,
                    .offsets = Array::borrow(bounds, {2}, DType::int64),
                    .runs = {{table, 0, list.size(), 0, 1}}};
  bags::check_ids(layout.config, table, list);
  communicator->agree(cat("reading rows of bags ", name));
  const Routing routing(layout, *communicator, std::move(batch), Partials::of_rows, {});
  std::vector<bags::Batch> served;
  return as_result(look_up(routing, {list.size(), width}, pause.was_recording, served))
      .reshaped(ids.shape() + Shape{width});
}

}  // namespace sharded

index_t RoutedBatch::minibatches() const { return std::ssize(input_->routing.exchanges); }

PartitionStats RoutedBatch::stats() const {
  const sharded::Layout& layout = input_->model->layout;
  const auto zeros = [](const Shape& shape) {
    return Array::zeros({shape, DType::int64}, Context{});
  };
  const Shape each{layout.tables(), layout.ranks};
  const PartitionStats stats{zeros(each), zeros(each), zeros({each[0]}), zeros({each[0]})};
  const sharded::Routing& routing = input_->routing;
  const std::vector<sharded::Route> routes =
      routing.routes[0].ids.empty()
          ? sharded::routes_for(layout, routing.batch, routing.partials, {}, /*counted=*/true)
          : routing.routes;
  for (index_t t = 0; t < layout.tables(); ++t) {
    const sharded::Route& route = routes[t];
    stats.dropped.writable<index_t>()[t] = route.dropped;
    for (index_t rank = 0; rank < layout.ranks; ++rank) {
      if (layout.slice(t, rank).shape.rows == 0) continue;
      const index_t part = layout.part_for(t, rank), at = t * layout.ranks + rank;
      stats.ids.writable<index_t>()[at] = route.ids[part];
      stats.unique_ids.writable<index_t>()[at] = route.unique_ids[part];
      stats.total_ids.writable<index_t>()[t] += route.ids[part];
    }
  }
  return stats;
}

ShardedBags::ShardedBags(const BagsConfig& config, const std::vector<Placement>& placements,
                         PartitionLimits limits, std::shared_ptr<Communicator> communicator,
                         bool blank)
    : model_(bags::with_call_scope("ShardedEmbeddingBags", config.context, {}, [&] {
        return std::make_shared<sharded::Model>(
            sharded::Layout(config, placements, communicator->count), limits, communicator, blank);
      })) {}

Bags ShardedBags::local() const { return Bags(model_->local); }

RoutedBatch ShardedBags::route(const Array& indices, const Array& offsets,
                               const Array& weights) const {
  RoutedBatch batch;
  batch.input_ = bags::with_call_scope("ShardedEmbeddingBags.preprocess", Context{},
                                       std::array{indices, offsets, weights},
                                       [&] { return model_->route(indices, offsets, weights); });
  return batch;
}

Array ShardedBags::forward(const RoutedBatch& batch, BagsCall* call) const {
  return bags::with_call_scope("ShardedEmbeddingBags", model_->layout.config.context, {},
                               [&] { return model_->forward(batch.input_, call); });
}

Array ShardedBags::rows(index_t table, const Array& ids) const {
  return bags::with_call_scope("ShardedEmbeddingBags.rows", model_->layout.config.context,
                               {&ids, 1}, [&] { return model_->rows(table, ids); });
}

}  // namespace widend
