// Table-batched embedding bags, with optimizers that run inside the backward pass.
// docs/embedding-bags.md gives the semantics.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "widend/array.h"

namespace widend {

enum class Pooling { sum, mean, sqrtn, none, max };
enum class Initializer { uniform, zeros, normal };
enum class Eviction { lru, lfu };
enum class Quantization { none, int8, int4 };
enum class WeightDecayMode { none, l2, decouple };

// The arrays that a table may have. Each has one row for each of the table's. `usage` says
// when and how often a row was trained, for a table that evicts.
enum class TablePart { weights, momentum, squares, usage };

// The number of rows of a table that takes any int64 as a key.
inline constexpr index_t kGrowing = -1;

struct TableShape {
  index_t rows;
  index_t width;
};

struct TableSettings {
  Initializer init = Initializer::uniform;
  double init_scale = 0;  // The bound or the standard deviation; 0 for 1 / sqrt(width).
  Pooling pooling = Pooling::sum;
  double rate_scale = 1;
  bool has_padding = false;
  index_t padding = 0;

  // Of a growing table. 0 is no limit.
  index_t capacity = 0, ttl = 0;
  Eviction eviction = Eviction::lru;
  index_t admit_after = 1;
  bool unseen_is_zero = false;

  bool evicts() const { return capacity > 0 || ttl > 0; }
  bool counts_occurrences() const { return admit_after > 1 || eviction == Eviction::lfu; }
};

// Where some rows and columns lie in a larger table. Row i is that table's first_row + i *
// row_step.
struct TableOrigin {
  index_t first_row = 0, row_step = 1, first_column = 0;
};

struct TableSlice {
  TableShape shape;
  TableOrigin origin;
  index_t whole_width;
};

struct OptimizerInfo {
  std::string name;
  std::string settings;  // Those of Training that it reads beside the learning rate, spaced.
};

const std::vector<OptimizerInfo>& bag_optimizers();

struct Training {
  double learning_rate = 0;
  double eps = 0;
  double weight_decay = 0;
  WeightDecayMode weight_decay_mode = WeightDecayMode::none;
  double beta1 = 0;
  double beta2 = 0;
  double momentum = 0;
  double eta = 0;
  double max_norm = 0;
  double lamda1 = 0;
  double beta = 0;
  double max_gradient = std::numeric_limits<double>::infinity();
  bool stochastic_rounding = false;

  bool clips() const { return max_gradient != std::numeric_limits<double>::infinity(); }
};

struct BagsConfig {
  std::vector<TableShape> tables;
  std::vector<TableSettings> settings;  // For each table.
  std::vector<index_t> feature_tables;
  Pooling pooling = Pooling::sum;  // That of the first table.
  DType dtype = DType::float32;    // Of quantised bags: what they were made from.
  Quantization quantization = Quantization::none;
  std::uint64_t seed = 0;
  Context context;
  index_t optimizer = -1;  // A position in bag_optimizers(), or negative for none.
  Training training;
  bool defers_updates = false;     // `backward` then only adds to PendingGradients::of_tape.
  std::vector<TableSlice> slices;  // If given, what each table is a slice of. It may have no rows.
};

// Some rows of one table, or all. Any member may be no array.
struct TableState {
  Array ids;  // int64: a growing table's keys, or a fixed one's rows.
  Array weights, momentum, squares, usage;

  // Of a growing table, as int64: pairs of a key that has no row yet and its occurrences so far;
  // and the totals admitted, rejected and evicted, the clock of `usage`, and its kind: 0 for none,
  // and else one more than the Eviction.
  Array waiting, totals;

  const Array& part(TablePart which) const {
    return *std::array{&weights, &momentum, &squares, &usage}[static_cast<int>(which)];
  }
};

// A change to one table. The removals come first. Rows that are written without optimizer state get
// zeros, and of equal ids the last one wins.
struct TableEdit {
  TableState written;  // Among `waiting`, a count of 0 drops the key.
  Array removed;
  bool drops_other_rows = false;  // For a fixed table: all the rest become zeros.
  bool drops_other_waiting = false;
};

// The names of two saved states: the one that bags must be in, and the one that a delta leads to.
// Both are empty for what is loaded into new bags.
struct DeltaLink {
  std::string follows, position;
  index_t steps = 0;
};

// A table's tensors in a mapped checkpoint. A dense table has only weights, and a lazy one's ids
// ascend and need no index.
struct MappedRows {
  Array ids, weights, usage, buckets, index;
};

struct TableStats {
  index_t rows = 0, bytes = 0, admitted = 0, rejected = 0, evicted = 0;
};

// The index of a checkpoint's keys, which docs/tables.md describes: where each bucket starts, and
// the entries of buckets [first, last).
Array index_buckets(const Array& ids);
Array index_entries(const Array& ids, const Array& buckets, index_t first, index_t last);

namespace bags {
class Accumulator;
class Model;
class RecordedCall;
}  // namespace bags

// A lookup that is kept apart from the tape, for a host that runs backward passes of its own.
class BagsCall {
 public:
  BagsCall() = default;
  BagsCall(std::shared_ptr<const bags::RecordedCall> call, const Array& result)
      : call_(std::move(call)), result_(result.spec()), context_(result.context()) {}

  // That of the per-sample weights, from that of the result. It is float32 or float64.
  Array weights_gradient(const Array& dy) const;

 private:
  friend class PendingGradients;

  void check(const Array& dy) const;

  std::shared_ptr<const bags::RecordedCall> call_;
  Spec result_;
  Context context_;
};

// Copies of a handle name the same tables. Any number of threads may use them at once.
class Bags {
 public:
  class Contents;

  Bags() = default;

  // `blank` leaves every fixed table zero and lazy, for saved contents to be written into.
  Bags(const BagsConfig& config, bool blank);
  explicit Bags(std::shared_ptr<bags::Model> model) : model_(std::move(model)) {}

  // Recorded in `call` if that is given, or else on the tape if this thread is recording. `weights`
  // may be no array.
  Array forward(const Array& indices, const Array& offsets, const Array& weights,
                BagsCall* call = nullptr) const;

  // A copy of some rows, with shape ids.shape + (width,).
  Array rows(index_t table, const Array& ids) const;

  // That part of a fixed table itself, or no array if the optimizer has none.
  Array part(index_t table, TablePart part) const;

  // Whether the table has a row for each id, as bool in the ids' shape.
  Array contains(index_t table, const Array& ids) const;
  TableStats stats(index_t table) const;

  // Does all that can be refused, and returns the change. Lookups wait for as long as that lives.
  // Given a `link`, the edits are a delta. Otherwise tables then evict down to their capacity.
  std::function<void()> plan_edits(const std::vector<TableEdit>& edits,
                                   const DeltaLink* link = nullptr) const;

  // How many other libraries can now write a fixed table's weights, and how many ever could. A
  // delta cannot see their writes: after `note_write` the next one has the whole table.
  std::pair<index_t, index_t> loans(index_t table) const;
  void note_write(index_t table) const;

  // If the bags are in no saved state, theirs gets the unique `name`: see Contents::promised.
  Bags quantized(Quantization quantization, const std::string& name) const;

  double learning_rate() const;
  void set_learning_rate(double rate) const;

  // Waits for other threads' updates, and holds further ones off while the result lives.
  std::unique_ptr<Contents> contents() const;

  // A lookup sees all of this or none. A table whose state has no weights stays as it is; the
  // optimizer's state of another is zero where none is given.
  void restore(std::uint64_t seed, index_t steps, const std::vector<TableState>& states) const;

  // These fill bags that nothing uses yet. After the first, a fixed table is that array.
  void share_weights(index_t table, const Array& weights) const;
  void map_rows(index_t table, const MappedRows& rows) const;
  void set_steps(index_t steps) const;
  void add_keys(index_t table, const Array& keys) const;

  // The reverse of Contents::read. Without `ids`, all rows must be written, in order.
  void write(index_t table, TablePart part, const Array& ids, index_t first,
             const Array& values) const;

 private:
  friend class PendingGradients;

  std::shared_ptr<bags::Model> model_;
};

// What there is to save.
class Bags::Contents {
 public:
  virtual ~Contents() = default;

  // How many updates have been applied.
  virtual index_t steps() const = 0;

  // A copy of rows [first, last), or of those that this range of `ids` names if it is an array. A
  // growing table needs the ids.
  // No array if the optimizer has no such part.
  virtual Array read(index_t table, TablePart part, const Array& ids, index_t first,
                     index_t last) const = 0;

  // A growing table's keys, or the rows of a lazy table in which some part has a bit set. No array
  // for another table, or if those rows and their numbers would take more room than all rows do.
  virtual Array ids(index_t table) const = 0;

  // As in TableState. The pairs ascend by key.
  virtual Array waiting(index_t table) const = 0;
  virtual Array totals(index_t table) const = 0;

  // The name of the saved state that the bags are in, or "" if they have changed since.
  virtual std::string position() const = 0;

  // The name that a quantised copy has for the state that the bags are still in, or "". A file of
  // that state must take it, for the copy to follow the deltas after it.
  virtual std::string promised() const = 0;

  // Sets `follows` to the name of the last saved state, or "", and returns what has changed since,
  // without the rows' values.
  virtual std::vector<TableEdit> changes(std::string& follows) const = 0;

  // Changes count from here on.
  virtual void mark_saved(const std::string& position) const = 0;
};

}  // namespace widend
