// The fused update: from the calls in a recorded graph to one change of each row that they used.
#include <cmath>

#include "bags/call.h"
#include "core/host_memory.h"
#include "core/transfer.h"
#include "ops/launch.h"

namespace widend::bags {
namespace {

struct StackRows {
  index_t* stacked;
  const index_t* rows;
  index_t first_row;

  WIDEND_INLINE void operator()(index_t i) const { stacked[i] = first_row + rows[i]; }
};

template <class T>
Rates<T> rates_for(const Training& training, double lr, index_t step) {
  const auto real = [](double x) { return static_cast<T>(x); };
  const auto unbias = [&](double beta) {
    return 1 / (1 - std::pow(beta, static_cast<double>(step)));
  };
  const double decay = training.weight_decay;
  const WeightDecayMode mode = training.weight_decay_mode;
  return {.lr = real(lr),
          // With eps = 0, a column whose gradient has always been 0 would get 0 / 0.
          .eps = real(std::max(training.eps, 1e-30)),
          .decay = real(decay),
          .l2 = real(mode == WeightDecayMode::l2 ? decay : 0),
          .kept = real(mode == WeightDecayMode::decouple ? 1 - lr * decay : 1),
          .beta1 = real(training.beta1),
          .rest1 = real(1 - training.beta1),
          .beta2 = real(training.beta2),
          .rest2 = real(1 - training.beta2),
          .unbias1 = real(unbias(training.beta1)),
          .unbias2 = real(unbias(training.beta2)),
          .momentum = real(training.momentum),
          .eta = real(training.eta),
          .max_norm = real(training.max_norm)};
}

// The constructor does all that can be refused, and changes nothing that a lookup could see.
class Update {
 public:
  Update(Model& model, std::vector<Taught> calls)
      : model_(model),
        calls_(std::move(calls)),
        gradients_(model, calls_),
        uses_(model, calls_, gradients_, [](index_t) { return true; }),
        guard_(model.mutex) {
    if (uses_.count() == 0) return;
    const std::vector<Segment>& segments = uses_.segments;
    for (index_t first = 0, last = 0; first < std::ssize(segments); first = last) {
      while (last < std::ssize(segments) && segments[last].table == segments[first].table) ++last;
      used_.push_back(
          {&model.tables[segments[first].table], {&segments[first], &segments[0] + last}});
    }
    rows_ = Array::uninitialized({uses_.count()}, DType::int64, model.config.context);
    find_growing_rows();
    const index_t stack = stack_rows();
    groups_ = model.device().group({rows_, {.extent = stack}}, 0, stack);
    change_ = model.device().plan_update(job());
    if (model.config.context.type == DeviceType::cpu) check_memory();
  }

  void apply() {
    if (change_) change_();
    if (keys_) {
      parallel_for(std::ssize(used_), 1, [&](index_t i, index_t) {
        if (used_[i].new_keys) used_[i].table->add_keys(used_[i].new_keys);
      });
    }
    for (const Used& used : used_) used.table->count_write();
    ++model_.steps;
  }

 private:
  struct Used {
    Table* table;
    std::span<const Segment> segments;
    Array new_keys;
    index_t first_row = 0;

    index_t first_use() const { return segments.front().first; }
    index_t last_use() const { return segments.back().last; }
  };

  const Batch& batch_of(const Segment& segment) const { return *calls_[segment.call].batch; }
  Array cut(const Array Batch::* array, const Segment& segment) const {
    return Uses::cut(batch_of(segment).*array, batch_of(segment), segment);
  }

  // Keys that a table lacks are given the rows after its last, and room is made for those.
  void find_growing_rows() {
    if (std::ranges::none_of(used_, [](const Used& used) { return used.table->growing; })) return;
    keys_ = Array::uninitialized(rows_.shape(), DType::int64, rows_.context());
    for (const Segment& segment : uses_.segments) {
      assign(keys_.rows(segment.first, segment.last), cut(&Batch::ids, segment));
      const Table& table = model_.tables[segment.table];
      if (!table.growing) continue;
      if (table.rows() == batch_of(segment).table_rows[segment.table]) {
        assign(rows_.rows(segment.first, segment.last), cut(&Batch::slots, segment));
      } else {
        find_slots(table, rows_, keys_, segment.first, segment.last);
      }
    }
    index_t* rows = rows_.writable<index_t>();
    parallel_for(std::ssize(used_), 1, [&](index_t i, index_t) {
      Used& used = used_[i];
      if (!used.table->growing) return;
      const index_t first = used.first_use();
      used.new_keys = cpu::number_new_keys(rows + first, keys_.data<index_t>() + first,
                                           used.last_use() - first, used.table->rows());
    });
    parallel_for(std::ssize(used_), 1, [&](index_t i, index_t) {
      if (used_[i].new_keys) used_[i].table->reserve(used_[i].new_keys.size());
    });
  }

  // Returns the height of the stack.
  index_t stack_rows() {
    index_t height = 0;
    for (Used& used : used_) {
      used.first_row = height;
      height = checked_add(height, used.table->rows() + (used.new_keys ? used.new_keys.size() : 0));
      for (const Segment& segment : used.segments) {
        index_t* rows = rows_.writable<index_t>() + segment.first;
        const index_t* own = used.table->growing ? rows : cut(&Batch::ids, segment).data<index_t>();
        for_each(model_.device(), segment.last - segment.first,
                 StackRows{rows, own, used.first_row});
      }
    }
    return height;
  }

  // All tables are checked together: none has been written, so the system knows of no other's need.
  void check_memory() const {
    const index_t* starts = groups_.starts.data<index_t>();
    const auto group_at = [&](index_t use) {
      return std::lower_bound(starts, starts + groups_.rows.size(), use) - starts;
    };
    std::vector<ScatteredWrite> writes;
    index_t growth = 0;
    for (const Used& used : used_) {
      const index_t first = group_at(used.first_use()), count = group_at(used.last_use()) - first;
      const index_t* rows = groups_.rows.data<index_t>() + first;
      for (TablePart part : kParts) {
        const index_t bytes = used.table->row_bytes(part), top = used.first_row;
        if (used.table->growing) {
          growth += used.new_keys.size() * bytes;
        } else if (const Array array = used.table->part(part)) {
          writes.push_back({&array.storage(), count, bytes,
                            [=](index_t i) { return array.data() + (rows[i] - top) * bytes; }});
        }
      }
    }
    commit_writes(writes, growth);
  }

  UpdateJob job() const {
    const BagsConfig& config = model_.config;
    const double lr = model_.learning_rate;
    const index_t step = model_.steps + 1;
    UpdateJob job{
        {},
        uses_.sorted(groups_, gradients_, keys_),
        config.dtype,
        config.optimizer,
        {rates_for<float>(config.training, lr, step), rates_for<double>(config.training, lr, step)},
        config.training.stochastic_rounding};
    for (const Used& used : used_) {
      const Table& table = *used.table;
      job.tables.push_back({table.data(TablePart::weights), table.data(TablePart::momentum),
                            table.data(TablePart::squares), table.width, used.first_row,
                            used.first_use(), used.last_use(),
                            job.tables.empty() ? 0 : job.partial_count(), table.rows(),
                            table.initial, substream(~table.stream, step)});
    }
    return job;
  }

  Model& model_;
  const std::vector<Taught> calls_;
  const BagGradients gradients_;
  const Uses uses_;
  const std::unique_lock<FairMutex> guard_;
  std::vector<Used> used_;
  Array rows_, keys_;
  Groups groups_;
  std::function<void()> change_;
};

}  // namespace

std::function<void()> Model::plan(const std::vector<Lesson>& lessons) {
  std::vector<Taught> calls;
  for (const auto& [call, dy] : lessons)
    calls.push_back({&static_cast<const Call&>(*call).batch, dy});
  try {
    return [update = std::make_shared<Update>(*this, std::move(calls))] { update->apply(); };
  } catch (const Error& error) {
    throw error.within("EmbeddingBags");
  }
}

}  // namespace widend::bags
