// The record of a computation, and what an operator's gradient sees of it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "widend/autograd.h"
#include "widend/registry.h"

namespace widend {

// The gradient for one input. An operator that read only part of its input says how to add that
// part, so that the cost follows the part and a giant table's gradient stays lazy.
struct Gradient {
  Gradient() = default;
  Gradient(Array whole) : whole(std::move(whole)) {}

  Array whole;  // Of any storage type.
  std::function<void(const Array& dense)> add_to;
  // These two are optional, beside `add_to`.
  std::function<void(const Array& zeros)> put_among;  // The same, without reading what is there.
  std::function<Array()> as_row_sparse;
  // Beside `add_to`, bounds on what it takes: scratch memory, and runs of elements that it writes.
  index_t scratch_bytes = 0, runs = 1, run_bytes = 0;
  // `add_to` writes only flat positions from the first of these up to the second.
  std::pair<index_t, index_t> range{0, std::numeric_limits<index_t>::max()};
};

using Gradients = std::vector<Gradient>;

struct Operand {
  Operand(const Spec& spec, Context context, std::shared_ptr<Node> node = nullptr)
      : spec(spec), context(context), node(std::move(node)) {}

  Spec spec;
  Context context;
  std::shared_ptr<Node> node;  // Null if no gradient is wanted.
  Array kept;                  // Only if the operator declared that its gradient reads it.
  index_t version = 0;
  std::optional<index_t> checksum;  // Of `kept`, if another library could write to it.
};

// One recorded call.
struct TapeEntry {
  std::shared_ptr<const Operation> operation;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::shared_ptr<const std::string> node_name;  // If the call is a node of a graph.
  // If it has a communicator: its position among all such calls, and every rank's number for it.
  index_t collective_order = 0, sequence_number = 0;
  // A backward pass has freed it, so those of its results that the pass did not use are constants
  // too. It is guarded by the tape's lock.
  mutable bool is_freed = false;

  ~TapeEntry();
};

// A variable, or the result of a step. `step` is dropped by a backward pass that does not retain
// it.
struct Node {
  std::shared_ptr<const TapeEntry> step;
  index_t output = 0;              // Which of the step's results this is.
  std::optional<index_t> version;  // That result's, when it was computed.
  Array grad;
  GradReq req = GradReq::null;
  bool of_integers = false;  // It is an integer variable, or was computed from one in integers.
  std::atomic<bool> is_fresh = false;  // See has_fresh_grad.
  std::recursive_mutex writing;        // Held while a backward pass changes `grad`.
};

inline bool is_live(const std::shared_ptr<Node>& node) {
  return node && ((node->step && !node->step->is_freed) || node->grad);
}

class Backward {
 public:
  Backward(const std::shared_ptr<const TapeEntry>& step, Arrays dys)
      : dys(dys), dy(dys[0]), step_(step) {}

  index_t inputs() const { return std::ssize(step_->inputs); }
  bool wants(index_t input) const { return step_->inputs[input].node != nullptr; }
  bool is_variable(index_t input) const { return wants(input) && step_->inputs[input].node->grad; }
  const Spec& spec(index_t input) const { return step_->inputs[input].spec; }
  Context context(index_t input) const { return step_->inputs[input].context; }

  // These throw if the array has been overwritten since it was recorded. While the backward pass is
  // itself recorded, they are tracked. Only `stored` may be sparse.
  Array stored(index_t input) const;
  Array input(index_t input) const;
  Array output(index_t output = 0) const;

  const Arrays dys;  // Dense, each with its output's shape and dtype.
  const Array& dy;   // The first of them.

 private:
  const std::shared_ptr<const TapeEntry>& step_;
};

// A recorded call, and the gradient of its result.
struct PendingUpdate {
  std::shared_ptr<const Operation> call;
  Array dy;
};

// Something that is trained by the backward pass itself, once, from all of its calls in the graph.
class FusedOptimizer {
 public:
  virtual ~FusedOptimizer() = default;

  // Does all that can be refused, and returns the part that makes the change. Other threads wait
  // from now until that is destroyed.
  virtual std::function<void()> plan(const std::vector<PendingUpdate>& updates) = 0;

  // It counts those made so far, so processes that make theirs together order them alike.
  const index_t number = created_++;

 private:
  static inline std::atomic<index_t> created_ = 0;
};

// Whether this thread records.
bool& recording_flag();

// Stops this thread's recording while it exists.
class PauseRecording {
  bool& recording_ = recording_flag();

 public:
  PauseRecording() { recording_ = false; }
  PauseRecording(const PauseRecording&) = delete;
  ~PauseRecording() { recording_ = was_recording; }

  const bool was_recording = recording_;
};

// The node through which gradients reach `array`, or null if it is a constant.
std::shared_ptr<Node> node_of(const Array& array);

// Throws unless `gradient` fits an array of `spec` on `context`, which errors call `name`.
void check_gradient(const Spec& spec, Context context, const Array& gradient,
                    std::string_view name);

// Notes the inputs before the call; null if there is no variable or fused optimizer to train.
std::shared_ptr<TapeEntry> begin_recording(const std::shared_ptr<const Operation>& operation,
                                           Arrays inputs);
void finish_recording(std::shared_ptr<TapeEntry> step, Arrays outputs);

}  // namespace widend
