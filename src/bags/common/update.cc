// The fused update: from the calls in a recorded graph to one change of each row that they used.
#include <cmath>

#include "bags/common/accumulator.h"
#include "bags/common/backend.h"
#include "bags/common/split_rows.h"
#include "bags/common/step_bounds.h"
#include "bags/cpu/hashed_table.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "widend/communicator.h"

namespace widend::bags {
namespace {

template <class T>
Hyperparameters<T> hyperparameters_for(const Training& training, index_t step) {
  const auto real = [](double x) { return static_cast<T>(x); };
  const auto unbias = [&](double beta) {
    return 1 / (1 - std::pow(beta, static_cast<double>(step)));
  };
  const double decay = training.weight_decay;
  const WeightDecayMode mode = training.weight_decay_mode;
  // Below this `eps`, a gradient whose square is 0 would get a huge step, or 0 / 0.
  return {.eps = std::max(real(training.eps), std::sqrt(std::numeric_limits<T>::min())),
          .decay = real(decay),
          .l2 = real(mode == WeightDecayMode::l2 ? decay : 0),
          .beta1 = real(training.beta1),
          .rest1 = real(1 - training.beta1),
          .beta2 = real(training.beta2),
          .rest2 = real(1 - training.beta2),
          .unbias1 = real(unbias(training.beta1)),
          .unbias2 = real(unbias(training.beta2)),
          .momentum = real(training.momentum),
          .eta = real(training.eta),
          .max_norm = real(training.max_norm),
          .lamda1 = real(training.lamda1),
          .beta = real(training.beta)};
}

// The constructor does all that can be refused, and changes nothing that a lookup could see.
class Update {
 public:
  Update(Model& model, std::vector<CallGradient> calls, const Training& training)
      : model_(model),
        training_(training),
        calls_(std::move(calls)),
        gradients_(model, calls_),
        ranges_(id_ranges_of(model, calls_, kTrainedTables)),
        guard_(model.mutex) {
    if (model.has_keyed_tables()) {
      const CriticalSection section;  // Making room may move rows.
      for (const auto& table : model.tables) table->plan_update(0, model.steps + 1);
    }
    UpdateJob planned = ranges_.empty() ? UpdateJob() : sort_occurrences();
    std::vector<index_t> numbers;
    for (const Used& used : used_) numbers.push_back(used.number);
    const double gradient = largest_gradient_ ? largest_gradient_() : 0;
    const double scale = largest_scale_ ? largest_scale_() : 1;
    double term = std::abs(gradient * scale);
    if (model.column_holders)
      row_sums_ = share_row_sums(model, *model.column_holders, planned, numbers, segments_);
    // The bits of magnitudes are in their order, with NaN last.
    if (row_sums_) {
      term = bits_as<double>(
          model.column_holders->agree("bounding split rows", bits_as<index_t>(term)));
    }
    if (!ranges_.empty()) plan_finite(planned, gradient, scale, term);
  }

  void apply() {
    const CriticalSection section;
    if (change_) change_();
    const IgnoreMemoryLimit unlimited;
    const index_t step = ++model_.steps, count = std::ssize(model_.tables);
    const auto finish = [&](index_t t, index_t end) {
      for (const NewKeys none; t < end; ++t) {
        const auto used = std::ranges::lower_bound(used_, t, {}, &Used::number);
        const bool is_used = used != used_.end() && used->number == t;
        model_.table(t).finish_update({segments_, occurrences_.keys, is_used ? used->first_row : 0,
                                       is_used ? used->arrivals : none, step, is_used});
      }
    };
    const bool has_work = occurrences_.keys || (!model_.position.empty() && is_on_host());
    parallel_for(count, has_work && used_.size() > 1 ? 1 : count, finish);
  }

 private:
  struct Used {
    Table* table;
    index_t number, first_row, first_occurrence, last_occurrence;
    NewKeys arrivals;

    // Bags that train have no other keyed tables.
    HashedTable* hashed() const {
      return table->keyed ? static_cast<HashedTable*>(table) : nullptr;
    }
  };

  bool is_on_host() const { return model_.config.context.type == DeviceType::cpu; }

  // Refuses a step that would leave a weight or state that is not finite.
  void plan_finite(UpdateJob& job, double gradient, double scale, double term) {
    const Context context = model_.config.context;
    Array found;
    if (bound_steps(job, term, context)) {
      found = copy_to(Array::borrow(&job.occurrences.segments, {1}, DType::int64), context);
      job.overflowing_segment = found.writable<index_t>();
    }
    change_ = plan_update(model_.device(), job);
    const index_t segment = found ? element(found, 0).as<index_t>() : job.occurrences.segments;
    if (segment == job.occurrences.segments) return;
    if (!std::isfinite(scale)) refuse_row(segment, cat("`per_sample_weights` holds ", scale));
    if (!std::isfinite(gradient)) refuse_row(segment, "the result's gradient holds NaN or inf");
    refuse_row(segment,
               cat("the tables are ", model_.config.dtype, ", the learning rate is ",
                   double{model_.learning_rate}, " and the gradient reaches ", gradient * scale));
  }

  [[noreturn]] void refuse_row(index_t segment, const std::string& reason) const {
    const auto at = [](const Array& array, index_t i) { return element(array, i).as<index_t>(); };
    const index_t occurrence = at(segments_.starts, segment);
    const Used& used =
        used_[last_at_most(used_.data(), std::ssize(used_), occurrence, &Used::first_occurrence)];
    const index_t own = occurrences_.keys
                            ? at(occurrences_.keys, at(segments_.positions, occurrence))
                            : at(segments_.rows, segment) - used.first_row;
    const TableOrigin& origin = used.table->initial.origin;
    fail(ErrorKind::value, "row ", origin.first_row + own * origin.row_step, " of table ",
         used.number, " or its optimizer's state would not be finite after this step, so no table ",
         "was changed: ", reason);
  }

  UpdateJob sort_occurrences() {
    const index_t height = stack_tables();
    occurrences_ = Occurrences(model_, calls_, gradients_, ranges_);
    // Before the sort, whose wait for a GPU then brings these too.
    largest_gradient_ = largest_magnitude(gradients_.values);
    if (occurrences_.scales) largest_scale_ = largest_magnitude(occurrences_.scales);
    if (occurrences_.keys) number_new_keys();
    std::vector<Cut> cuts;
    for (const Used& used : used_) cuts.push_back({used.first_occurrence, used.first_row});
    segments_ =
        model_.device().sort_segments({occurrences_.rows, {.extent = height}, {}, cuts}, 0, height);
    const SortedOccurrences sorted = occurrences_.sort(segments_, gradients_);
    if (is_on_host()) {
      prepare_rows();
    } else {
      for (const Used& used : used_) used.table->plan_update(segments_.rows.size(), 0);
    }
    return job(sorted);
  }

  // Returns the height of the stack, in which a growing table has room for a new key at each
  // occurrence.
  index_t stack_tables() {
    index_t height = 0;
    for (IdRange& range : ranges_) {
      Table& table = model_.table(range.table);
      if (used_.empty() || used_.back().table != &table) {
        used_.push_back({&table, range.table, height, range.first});
        height = checked_add(height, table.rows());
      }
      used_.back().last_occurrence = range.last;
      range.first_row = used_.back().first_row;
      if (!table.keyed) continue;
      height = checked_add(height, range.ids.size());
      if (table.version() != calls_[range.call].batch->versions[range.table]) {
        range.rows = Array::uninitialized(range.ids.shape(), DType::int64, Context{});
        table.find_slots(range.rows, range.ids, 0, range.ids.size());
      }
    }
    return height;
  }

  // Keys that a table lacks are given the rows after its last, and room is made for those.
  void number_new_keys() {
    index_t* rows = occurrences_.rows.writable<index_t>();
    const CriticalSection section;  // Making room moves rows.
    parallel_for(std::ssize(used_), 1, [&](index_t i, index_t) {
      Used& used = used_[i];
      if (!used.hashed()) return;
      const index_t first = used.first_occurrence;
      used.arrivals = used.hashed()->plan_arrivals(
          rows + first, occurrences_.keys.data<index_t>() + first, used.last_occurrence - first,
          used.first_row, model_.steps + 1);
    });
  }

  // All tables are checked together: none has been written, so the system knows of no other's need.
  void prepare_rows() {
    std::vector<ScatteredWrite> writes;
    index_t growth = 0;
    for (Used& used : used_) {
      const index_t top = used.first_row, end = top + used.table->rows();
      const index_t first = first_segment_from(segments_, top),
                    count = first_segment_from(segments_, end) - first;
      const index_t* rows = segments_.rows.data<index_t>() + first;
      // The occurrences of keys that are not admitted come last, and are left out.
      used.last_occurrence =
          segments_.starts.data<index_t>()[first + count + used.arrivals.admitted];
      if (!used.hashed()) {
        const CriticalSection section;
        used.table->plan_update(count, 0);
      }
      for (TablePart part : kTrainedParts) {
        const index_t bytes = used.table->row_bytes(part);
        if (const HashedTable* hashed = used.hashed()) {
          if (!hashed->is_spilled(part)) growth += used.arrivals.admitted * bytes;
          hashed->read_ahead({rows, rows + count}, top, part);
        } else if (const Array array = used.table->part(part)) {
          writes.push_back({&array.storage(), count, bytes,
                            [=](index_t i) { return array.data() + (rows[i] - top) * bytes; }});
        }
      }
    }
    commit_writes(writes, growth);
  }

  UpdateJob job(const SortedOccurrences& occurrences) const {
    const BagsConfig& config = model_.config;
    const double rate = model_.learning_rate;
    const bool decouples = training_.weight_decay_mode == WeightDecayMode::decouple;
    const index_t step = model_.steps + 1;
    UpdateJob job{
        {},
        occurrences,
        config.dtype,
        config.optimizer,
        {hyperparameters_for<float>(training_, step), hyperparameters_for<double>(training_, step)},
        training_.stochastic_rounding};
    for (const Used& used : used_) {
      const Table& table = *used.table;
      const auto data = [&](TablePart part) {
        const Array array = table.part(part);
        return array ? const_cast<std::byte*>(array.data()) : nullptr;
      };
      job.tables.push_back({data(TablePart::weights), data(TablePart::momentum),
                            data(TablePart::squares), table.width, used.first_row,
                            used.first_occurrence, used.last_occurrence,
                            job.tables.empty() ? 0 : job.partial_count(), table.rows(),
                            table.initial, substream(~table.stream, step), table.whole_width});
      const double lr = job.tables.back().lr = rate * table.settings.rate_scale;
      job.tables.back().kept = decouples ? 1 - lr * training_.weight_decay : 1;
    }
    return job;
  }

  Model& model_;
  const Training training_;
  const std::vector<CallGradient> calls_;
  const BagGradients gradients_;
  std::vector<IdRange> ranges_;
  const std::unique_lock<FairMutex> guard_;
  std::vector<Used> used_;
  Occurrences occurrences_;
  std::function<double()> largest_gradient_, largest_scale_;
  Segments segments_;
  Array row_sums_;
  std::function<void()> change_;
};

}  // namespace

std::function<void()> Model::plan(std::vector<CallGradient> calls, const Training& training) {
  return
      [update = std::make_shared<Update>(*this, std::move(calls), training)] { update->apply(); };
}

std::function<void()> Model::plan(const std::vector<PendingUpdate>& updates) {
  std::vector<CallGradient> calls;
  for (const auto& [call, dy] : updates)
    calls.push_back({&static_cast<const Call&>(*call).batch, dy});
  try {
    return config.defers_updates ? accumulator->plan_adding(updates)
                                 : plan(std::move(calls), config.training);
  } catch (const Error& error) {
    throw error.within("EmbeddingBags");
  }
}

}  // namespace widend::bags
