#include "bags/common/accumulator.h"

#include <cmath>

#include "bags/common/batch.h"
#include "bags/common/call_scope.h"
#include "bags/common/step_bounds.h"
#include "core/critical_section.h"
#include "device/transfer.h"
#include "ops/common/ops.h"
#include "widend/pending_gradients.h"

namespace widend {
namespace bags {
namespace {

std::vector<HeldGradient> held_gradients(const std::vector<PendingUpdate>& updates) {
  std::vector<HeldGradient> all;
  for (const auto& [call, dy] : updates) {
    for (HeldGradient& own : static_cast<const RecordedCall&>(*call).hold(dy, dy.is_sole_owner()))
      all.push_back(std::move(own));
  }
  return all;
}

void append(std::vector<HeldGradient>& to, const std::vector<HeldGradient>& more) {
  const CriticalSection section;
  to.insert(to.end(), more.begin(), more.end());
}

// For a batch that was not looked up here. The update finds the rows of its keys.
void forget_slots(Batch& batch, const Model& model) {
  batch.versions.assign(model.tables.size(), -1);
  if (model.has_keyed_tables()) batch.slots = Array::zeros(batch.ids.spec(), Context{});
}

// In a packed gradient this is followed by the runs, ids, offsets, weights and dy. Each starts at a
// multiple of kAlignment.
struct PackedHeader {
  index_t size, is_flat, runs, ids, offsets, has_weights, rows, columns;
};
constexpr index_t kAlignment = 64;

template <class Work>
auto within_update(const Model& model, const Work& work) {
  const PauseRecording pause;
  return with_call_scope("EmbeddingBags", model.config.context, {}, work, Phase::update);
}

}  // namespace

std::function<void()> Accumulator::plan_adding(const std::vector<PendingUpdate>& updates) {
  std::vector<HeldGradient> more = held_gradients(updates);
  auto guard = std::make_shared<std::unique_lock<FairMutex>>(mutex);
  return [this, guard, more = std::move(more)] { append(held, more); };
}

std::vector<CallGradient> Accumulator::settled() {
  if (!unclipped.empty()) {
    const std::vector<HeldGradient> more = held_gradients(unclipped);
    const CriticalSection section;
    append(held, more);
    unclipped.clear();
  }
  std::vector<CallGradient> calls;
  for (const HeldGradient& own : held) calls.push_back({&own.batch, own.dy});
  return calls;
}

}  // namespace bags

PendingGradients PendingGradients::apart_from_tape(const Bags& bags) {
  PendingGradients pending = of_tape(bags);
  pending.accumulator_ = std::make_shared<bags::Accumulator>();
  return pending;
}

PendingGradients PendingGradients::of_tape(const Bags& bags) {
  PendingGradients pending;
  pending.model_ = bags.model_;
  pending.accumulator_ = bags.model_->accumulator;
  return pending;
}

bool PendingGradients::empty() const {
  const std::shared_lock guard(accumulator_->mutex);
  return accumulator_->held.empty() && accumulator_->unclipped.empty();
}

void PendingGradients::clear() const {
  std::vector<bags::HeldGradient>
      held;  // They are freed last, since the host may own their memory.
  std::vector<PendingUpdate> unclipped;
  const std::unique_lock guard(accumulator_->mutex);
  const CriticalSection section;
  held.swap(accumulator_->held);
  unclipped.swap(accumulator_->unclipped);
}

void PendingGradients::add(const BagsCall& call, const Array& dy, bool gives) const {
  bags::within_update(*model_, [&] {
    call.check(dy);
    if (&call.call_->tables() != model_.get())
      fail(ErrorKind::value, "the gradient is of a call of other bags");
    if (!call.call_->clips()) {
      const std::vector<bags::HeldGradient> more = call.call_->hold(dy, gives);
      const std::unique_lock guard(accumulator_->mutex);
      bags::append(accumulator_->held, more);
      return true;
    }
    const Array copy = copy_of(dy, model_->format().real());
    const std::unique_lock guard(accumulator_->mutex);
    const CriticalSection section;
    accumulator_->unclipped.push_back({call.call_, copy});
    return true;
  });
}

void PendingGradients::add_rows(index_t number, const Array& ids, const Array& values) const {
  bags::within_update(*model_, [&] {
    const bags::Table& table = model_->table(number);
    const Context context = model_->config.context;
    const index_t count = ids.size();
    bags::Batch batch{
        .is_flat = true,
        .ids = copy_of(bags::checked_integers(ids, "ids", context).flat(), DType::int64),
        .offsets = iota(count + 1, context),
        .runs = {{number, 0, count, 0, count}}};
    if (values.shape() != Shape{count, table.width})
      fail(ErrorKind::value, count, " rows of table ", number, " cannot have a gradient of shape ",
           values.shape());
    bags::check_ids(model_->config, number, batch.ids);
    bags::forget_slots(batch, *model_);
    const Array dy = copy_to(astype(to_dense(values), model_->format().real()), context).flat();
    const std::unique_lock guard(accumulator_->mutex);
    bags::append(accumulator_->held, {{batch, dy}});
    return true;
  });
}

void PendingGradients::scale(double factor) const {
  const PauseRecording pause;
  const std::unique_lock guard(accumulator_->mutex);
  const CriticalSection section;
  const Array number = scalar_array(factor, model_->format().real(), model_->config.context);
  for (const PendingUpdate& own : accumulator_->unclipped)
    call("broadcast_mul", {own.dy, number}, own.dy);
  for (const bags::HeldGradient& own : accumulator_->held)
    call("broadcast_mul", {own.dy, number}, own.dy);
}

bool PendingGradients::is_finite() const {
  const std::shared_lock guard(accumulator_->mutex);
  const auto finite = [](const Array& values) {
    return !values || std::isfinite(bags::largest_magnitude(values)());
  };
  return std::ranges::all_of(accumulator_->unclipped, finite, &PendingUpdate::dy) &&
         std::ranges::all_of(accumulator_->held, [&](const bags::HeldGradient& own) {
           return finite(own.dy) && finite(own.batch.weights);
         });
}

std::vector<Array> PendingGradients::coalesced() const {
  return bags::within_update(*model_, [&] {
    const std::unique_lock guard(accumulator_->mutex);
    const std::vector<bags::CallGradient> calls = accumulator_->settled();
    const bags::BagGradients gradients(*model_, calls);
    std::vector<Array> found;
    for (index_t t = 0; t < std::ssize(model_->tables); ++t) {
      const std::size_t count = model_->table(t).settings.rate_scale == 0 ? 0 : calls.size();
      const auto [ids, sums] = bags::row_gradients(*model_, t, std::span(calls).first(count),
                                                   gradients, model_->format().real());
      found.insert(found.end(), {ids, sums});
    }
    return found;
  });
}

Array PendingGradients::pack() const {
  return bags::within_update(*model_, [&] {
    const std::unique_lock guard(accumulator_->mutex);
    accumulator_->settled();
    std::vector<Array> fields;
    for (const auto& [batch, dy] : accumulator_->held) {
      const std::vector<bags::PackedHeader> header{
          {batch.size, batch.is_flat, std::ssize(batch.runs), batch.ids.size(),
           batch.offsets.size(), bool(batch.weights), dy.shape()[0], dy.shape().slice(1).size()}};
      fields.insert(fields.end(), {uploaded(header, Context{}), uploaded(batch.runs, Context{}),
                                   batch.ids, batch.offsets});
      if (batch.weights) fields.push_back(batch.weights);
      fields.push_back(dy);
    }
    index_t total = 0, at = 0;
    for (const Array& field : fields) total += round_up(field.bytes(), bags::kAlignment);
    const Array bytes = Array::uninitialized({total}, DType::uint8, Context{});
    for (const Array& field : fields) {
      assign(bytes.view(at, {field.bytes()}).reinterpreted(field.shape(), field.dtype()), field);
      const index_t end = at + round_up(field.bytes(), bags::kAlignment);
      std::fill(bytes.writable() + at + field.bytes(), bytes.writable() + end, std::byte{0});
      at = end;
    }
    return bytes;
  });
}

void PendingGradients::unpack(const Array& bytes) const {
  const Context context = model_->config.context;
  const DType real = model_->format().real();
  index_t at = 0;
  const auto next = [&](index_t size) {
    return bytes.view(std::exchange(at, at + round_up(size, bags::kAlignment)), {size});
  };
  const auto field = [&](const Shape& shape, DType dtype) {
    const Array array = next(shape.size() * size_of(dtype)).reinterpreted(shape, dtype);
    return context.type == DeviceType::cpu ? array : copy_to(array, context);
  };
  std::vector<bags::HeldGradient> more;
  while (at < bytes.size()) {
    const auto header = *next(sizeof(bags::PackedHeader)).data<bags::PackedHeader>();
    const auto* runs = next(header.runs * index_t{sizeof(bags::Run)}).data<bags::Run>();
    bags::Batch batch{.size = header.size, .is_flat = header.is_flat != 0};
    batch.runs.assign(runs, runs + header.runs);
    batch.ids = field({header.ids}, DType::int64);
    batch.offsets = field({header.offsets}, DType::int64);
    if (header.has_weights) batch.weights = field({header.ids}, real);
    bags::forget_slots(batch, *model_);
    more.push_back({batch, field({header.rows, header.columns}, real)});
  }
  const std::unique_lock guard(accumulator_->mutex);
  bags::append(accumulator_->held, more);
}

std::function<void()> PendingGradients::plan(double beta1, double beta2) const {
  struct Step {
    std::shared_ptr<bags::Model> model;
    std::shared_ptr<bags::Accumulator> accumulator;
    std::vector<bags::HeldGradient> applied;  // Freed after the locks.
    std::unique_lock<FairMutex> guard;
    std::function<void()> change;
  };
  const auto step = std::make_shared<Step>();
  step->model = model_;
  step->accumulator = accumulator_;
  step->guard = std::unique_lock(accumulator_->mutex);
  step->change = bags::within_update(*model_, [&]() -> std::function<void()> {
    if (model_->config.optimizer < 0) fail(ErrorKind::value, "a step needs an optimizer");
    std::vector<bags::CallGradient> calls = accumulator_->settled();
    if (calls.empty()) return [] {};
    Training training = model_->config.training;
    training.beta1 = beta1;
    training.beta2 = beta2;
    return model_->plan(std::move(calls), training);
  });
  return [step] {
    const ProfilerScope span(Phase::update, "EmbeddingBags", step->model->config.context);
    const CriticalSection section;
    step->change();
    step->applied.swap(step->accumulator->held);
  };
}

}  // namespace widend
