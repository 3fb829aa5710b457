// The gradients that a call passes on: to its per-sample weights, and to tables with attach_grad.
#include "bags/common/call.h"

#include "autograd/update_mode.h"
#include "bags/common/backend.h"
#include "bags/common/call_scope.h"
#include "bags/common/combiner.h"
#include "bags/cpu/key_index.h"
#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"

namespace widend {
namespace bags {
namespace {

// The most elements of rows that are copied out at once.
constexpr index_t kIdsAtOnce = index_t{1} << 20;

// Made on loading, since a fork during its first use would leave a child waiting for it.
const OpInfo& kCallInfo = *new OpInfo{
    .names = {"EmbeddingBags"}, .inputs = {{"per_sample_weights"}, {"weights"}}, .variadic = true};

template <class Stored>
struct Dots {
  using T = Compute<Stored>;

  T* out;
  const Stored* rows;
  const T* gradients;
  const index_t* sources;
  index_t width;

  WIDEND_INLINE void operator()(index_t i) const {
    constexpr int kLanes = 8;
    const Stored* row = rows + i * width;
    const T* gradient = gradients + sources[i];
    const auto term = [&](index_t c) { return cast<double>(row[c]) * gradient[c]; };
    double lanes[kLanes] = {}, total = 0;
    index_t c = 0;
    for (; c + kLanes <= width; c += kLanes) {
      WIDEND_UNROLL
      for (int k = 0; k < kLanes; ++k) lanes[k] += term(c + k);
    }
    for (; c < width; ++c) total += term(c);
    WIDEND_UNROLL
    for (int k = 0; k < kLanes; ++k) total += lanes[k];
    out[i] = static_cast<T>(total);
  }
};

}  // namespace

const OpInfo& call_info() { return kCallInfo; }

bool passes_table_gradients(const Model& model) {
  return model.config.optimizer < 0 || !UpdateMode::updates();
}

void record(const Model& model, std::shared_ptr<const Operation> call, const Array& weights,
            const Array& out) {
  // A keyed table, and weights that were not given, are stood in for by a constant.
  const Array constant = Array::borrow(nullptr, {0}, DType::uint8);
  std::vector<Array> inputs{weights ? weights : constant};
  for (const auto& table : model.tables) {
    inputs.push_back(table->keyed ? constant : table->part(TablePart::weights));
  }
  if (auto step = begin_recording(call, inputs)) finish_recording(std::move(step), {&out, 1});
}

void refuse_stale_table(index_t table) {
  fail(ErrorKind::runtime, "the gradient of `per_sample_weights` needs table ", table,
       " as the call read it, but it has been updated or overwritten since; run backward once, ",
       "on all such calls together");
}

Call::Call(std::shared_ptr<Model> model, Batch batch)
    : RecordedCall(call_info()), batch(std::move(batch)), model_(std::move(model)) {}

Gradients Call::gradient(const Backward& backward) const {
  Gradients result(model_->tables.size() + 1);
  const CallGradient call{&batch, backward.dy};
  std::optional<BagGradients> gradients;
  for (index_t i = 0; i < std::ssize(result); ++i) {
    if (!backward.wants(i) || (i > 0 && !passes_table_gradients(*model_))) continue;
    if (!gradients) gradients.emplace(*model_, std::span(&call, 1));
    result[i] = i == 0 ? astype(weights_gradient(call, *gradients), backward.spec(0).dtype)
                       : table_gradient(*model_, i - 1, {&call, 1}, *gradients);
  }
  return result;
}

std::vector<HeldGradient> Call::hold(const Array& dy, bool gives) const {
  const CallGradient call{&batch, dy};
  HeldGradient held{batch, BagGradients(*model_, {&call, 1}, !gives).values};
  held.batch.is_flat = !held.dy.is(dy);
  held.batch.combiner = nullptr;
  held.batch.winners = {};
  if (held.batch.is_flat && !batch.is_flat && model_->config.pooling == Pooling::none) {
    held.batch.offsets = iota(batch.ids.size() + 1, model_->config.context);
    for (Run& run : held.batch.runs) {
      run.first_bag = run.first;
      run.bags = run.last - run.first;
    }
  }
  return {held};
}

Array Call::weights_gradient(const Array& dy) const {
  const CallGradient call{&batch, dy};
  return weights_gradient(call, BagGradients(*model_, {&call, 1}));
}

Array Call::weights_gradient(const CallGradient& call, const BagGradients& gradients) const {
  const Model& model = *model_;
  const std::vector<IdRange> ranges = id_ranges_of(model, {&call, 1}, kAllTables);
  const Occurrences occurrences(model, {&call, 1}, gradients, ranges);
  const Array result =
      Array::uninitialized(batch.ids.shape(), model.format().real(), model.config.context);
  const std::shared_lock guard(model.mutex);
  for (const IdRange& range : ranges) {
    const Table& table = model.table(range.table);
    if (table.version() != batch.versions[range.table]) refuse_stale_table(range.table);
    const Array ids = range.ids, out = cut(result, batch, range.run);
    const index_t step = ceil_div(kIdsAtOnce, table.width);
    for (index_t first = 0; first < ids.size(); first += step) {
      const Array rows = model.rows_while_locked(
          range.table, ids.rows(first, min(ids.size(), first + step)), true, true);
      with_float(rows.dtype(), [&]<class Stored>() {
        using T = Compute<Stored>;
        for_each(
            model.device(), rows.shape()[0],
            Dots<Stored>{out.writable<T>() + first, rows.data<Stored>(), gradients.values.data<T>(),
                         occurrences.sources.data<index_t>() + range.first + first, table.width},
            8 * table.width);
      });
    }
  }
  return batch.combiner ? batch.combiner->with_padding(result) : result;
}

std::pair<Array, Array> row_gradients(const Model& model, index_t number,
                                      std::span<const CallGradient> calls,
                                      const BagGradients& gradients, DType dtype) {
  const Table& table = model.table(number);
  const Context context = model.config.context;
  const std::vector<IdRange> ranges = id_ranges_of(model, calls, number);
  if (ranges.empty()) {
    return {iota(0, context), Array::uninitialized({0, table.width}, dtype, context)};
  }
  Occurrences occurrences(model, calls, gradients, ranges);
  const index_t total = ranges.back().last;
  Array keys;
  if (table.keyed) {
    cpu::UniqueKeys unique(total);
    unique.add(occurrences.rows.writable<index_t>(), occurrences.keys.data<index_t>(), total);
    keys = unique.list();
  }
  const index_t height = keys ? keys.size() : table.rows();
  const Segments segments =
      model.device().sort_segments({occurrences.rows, {.extent = height}}, 0, height);

  // The update of a table with one row for each segment, by the rule that stores the gradient.
  const index_t count = segments.rows.size();
  const Array sums = Array::uninitialized({count, table.width}, dtype, context);
  const Segments compact{iota(count, context), segments.starts, segments.positions};
  const UpdatedTable target{.weights = sums.writable(),
                            .width = table.width,
                            .last_occurrence = total,
                            .first_new_row = count};
  plan_update(model.device(),
              {{target}, occurrences.sort(compact, gradients), dtype, kStoreGradient})();
  return {keys ? keys : segments.rows, sums};
}

Gradient table_gradient(const Model& model, index_t number, std::span<const CallGradient> calls,
                        const BagGradients& gradients) {
  const Table& table = model.table(number);
  if (!model.format().is_plain()) {
    fail(ErrorKind::type, "table ", number, " is quantised, and so has no gradient");
  }
  const auto [rows, sums] = row_gradients(model, number, calls, gradients, model.config.dtype);
  if (rows.size() == 0) return {};
  return lookup_gradient({table.rows(), table.width}, 0, sorted_lookup(rows, table.rows()), sums);
}

}  // namespace bags

void BagsCall::check(const Array& dy) const {
  if (!call_) fail(ErrorKind::value, "the call was not recorded");
  if (!dy.is_dense() || dy.shape() != result_.shape || dy.dtype() != result_.dtype ||
      !dy.context().shares_memory_with(context_)) {
    fail(ErrorKind::value, "the result is ", result_.dtype, " of shape ", result_.shape, " on ",
         context_, ", but its gradient is ", dy.dtype(), " of shape ", dy.shape(), " on ",
         dy.context());
  }
}

Array BagsCall::weights_gradient(const Array& dy) const {
  const PauseRecording pause;
  return bags::with_call_scope(
      "EmbeddingBags", context_, {&dy, 1},
      [&] {
        check(dy);
        return call_->weights_gradient(dy);
      },
      Phase::backward);
}

}  // namespace widend
