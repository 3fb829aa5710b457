// Table-batched embedding bags, with optimizers that run inside the backward pass.
// docs/embedding-bags.md gives the semantics.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "widend/array.h"

namespace widend {

enum class Pooling { sum, mean, sqrtn, none };
enum class Quantization { none, int8, int4 };
enum class WeightDecayMode { none, l2, decouple };

// The arrays that a table may have. Each has one row for each of the table's.
enum class TablePart { weights, momentum, squares };

// The number of rows of a table that takes any int64 as a key.
inline constexpr index_t kGrowing = -1;

struct TableShape {
  index_t rows;
  index_t width;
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
  double max_gradient = std::numeric_limits<double>::infinity();
  bool stochastic_rounding = false;

  bool clips() const { return max_gradient != std::numeric_limits<double>::infinity(); }
};

struct BagsConfig {
  std::vector<TableShape> tables;
  std::vector<index_t> feature_tables;
  Pooling pooling = Pooling::sum;
  DType dtype = DType::float32;  // Of quantised bags: what they were made from.
  Quantization quantization = Quantization::none;
  bool start_at_zero = false;
  std::uint64_t seed = 0;
  Context context;
  index_t optimizer = -1;  // A position in bag_optimizers(), or negative for none.
  Training training;
  bool defers_updates = false;     // `backward` then only adds to PendingGradients::of_tape.
  std::vector<TableSlice> slices;  // If given, what each table is a slice of. It may have no rows.
};

// All that one table holds. Only a growing table has `keys`.
struct TableState {
  Array keys, weights, momentum, squares;
};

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

  Bags quantized(Quantization quantization) const;

  double learning_rate() const;
  void set_learning_rate(double rate) const;

  // Waits for other threads' updates, and holds further ones off while the result lives.
  std::unique_ptr<Contents> contents() const;

  // A lookup sees all of this or none. A table whose state has no weights stays as it is; the
  // optimizer's state of another is zero where none is given.
  void restore(std::uint64_t seed, index_t steps, const std::vector<TableState>& states) const;

  // These fill bags that nothing uses yet. After the first, a fixed table is that array.
  void share_weights(index_t table, const Array& weights) const;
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

  // A copy of rows [first, last), or of those that this range of `ids` names if it is an array.
  // No array if the optimizer has no such part.
  virtual Array read(index_t table, TablePart part, const Array& ids, index_t first,
                     index_t last) const = 0;

  // A growing table's key for each row.
  virtual Array keys(index_t table) const = 0;

  // The ascending rows of a lazy table in which some part has a bit set. No array if the table is
  // not lazy, or if these rows and their numbers would take more room than all rows do.
  virtual Array written_rows(index_t table) const = 0;
};

}  // namespace widend
