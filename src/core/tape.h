// The record of a computation, and what an operator's gradient sees of it.
#pragma once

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

  Array whole;
  std::function<void(const Array& dense)> add_to;
  std::function<Array()> as_row_sparse;  // Optional, beside `add_to`.
};

using Gradients = std::vector<Gradient>;

struct Operand {
  Spec spec;
  Context context;
  std::shared_ptr<Node> node;  // Null if no gradient is wanted.
  Array kept;                  // Only if the operator declared that its gradient reads it.
  index_t version = 0;
};

// One recorded call.
struct Step {
  std::shared_ptr<const Operation> operation;
  std::vector<Operand> inputs;
  Operand output;

  ~Step();
};

// A variable, or the result of a step. `step` is dropped by a backward pass that does not retain
// it.
struct Node {
  std::shared_ptr<const Step> step;
  Array grad;
  GradReq req = GradReq::null;
  std::recursive_mutex writing;  // Held while a backward pass changes `grad`.
};

class Backward {
 public:
  Backward(const Step& step, Array dy) : dy(std::move(dy)), step_(step) {}

  index_t inputs() const { return std::ssize(step_.inputs); }
  bool wants(index_t input) const { return step_.inputs[input].node != nullptr; }
  const Spec& spec(index_t input) const { return step_.inputs[input].spec; }
  Context context(index_t input) const { return step_.inputs[input].context; }

  // These throw if the array has been overwritten since it was recorded.
  const Array& input(index_t input) const;
  const Array& output() const;

  const Array dy;  // Dense, with the output's shape and dtype.

 private:
  const Step& step_;
};

// A recorded call, and the gradient of its result.
struct Lesson {
  std::shared_ptr<const Operation> call;
  Array dy;
};

// Something that is trained by the backward pass itself, once, from all of its calls in the graph.
class Learner {
 public:
  virtual ~Learner() = default;

  // Does all that can be refused, and returns the part that makes the change. Other threads wait
  // from now until that is destroyed.
  virtual std::function<void()> plan(const std::vector<Lesson>& lessons) = 0;
};

// Stops this thread's recording while it exists.
class Pause {
 public:
  Pause() : was_recording(set_recording(false)) {}
  Pause(const Pause&) = delete;
  ~Pause() { set_recording(was_recording); }

  const bool was_recording;
};

// The node through which gradients reach `array`, or null if it is a constant.
std::shared_ptr<Node> node_of(const Array& array);

// Notes the inputs before the call; null if there is no variable or learner to train.
// `originals` are the caller's arrays, and `used` what the operator gets in their place.
std::shared_ptr<Step> begin_step(const std::shared_ptr<const Operation>& operation,
                                 Arrays originals, Arrays used);
void finish_step(std::shared_ptr<Step> step, const Array& output);

}  // namespace widend
