#include "core/tape.h"

#include <utility>

#include "core/threads.h"

namespace widend {
namespace {

thread_local bool recording = false;
thread_local bool training = false;

void keep(Operand& operand, const Array& array) {
  operand.kept = array.detached();
  operand.version = array.version();
}

const Array& unchanged(const Operand& operand, std::string_view name) {
  if (operand.kept.version() != operand.version) {
    fail(ErrorKind::runtime, "the gradient needs `", name,
         "`, but it, or an array that shares its ",
         "memory, was overwritten after it was recorded; write to a copy instead");
  }
  return operand.kept;
}

void set_node(const Array& array, std::shared_ptr<Node> node) {
  const auto guard = lock(Guarded::tape);
  array.node().swap(node);
}

}  // namespace

bool is_recording() { return recording; }
bool set_recording(bool on) { return std::exchange(recording, on); }
bool is_training() { return training; }
bool set_training(bool on) { return std::exchange(training, on); }

// The outermost destructor releases the whole chain in a loop: recursion would overflow the stack.
Step::~Step() {
  thread_local std::vector<std::shared_ptr<Node>>* outer_queue = nullptr;
  std::vector<std::shared_ptr<Node>> queue;
  for (Operand& input : inputs)
    (outer_queue ? *outer_queue : queue).push_back(std::move(input.node));
  if (outer_queue) return;
  outer_queue = &queue;
  while (!queue.empty()) {
    const std::shared_ptr<Node> node = std::move(queue.back());
    queue.pop_back();
  }
  outer_queue = nullptr;
}

const Array& Backward::input(index_t input) const {
  return unchanged(step_.inputs[input], step_.operation->info.input(input).name);
}

const Array& Backward::output() const { return unchanged(step_.output, "out"); }

std::shared_ptr<Node> node_of(const Array& array) {
  const auto guard = lock(Guarded::tape);
  const std::shared_ptr<Node>& node = array.node();
  return node && (node->step || node->grad) ? node : nullptr;
}

void attach_grad(const Array& array, GradReq req, SType stype) {
  if (req == GradReq::null) return set_node(array, nullptr);
  try {
    if (stype == SType::csr) fail(ErrorKind::value, "stype must be 'default' or 'row_sparse'");
    auto node = std::make_shared<Node>();
    node->grad = Array::zeros({array.shape(), array.dtype(), stype}, array.context());
    node->req = req;
    set_node(array, std::move(node));
  } catch (const Error& error) {
    throw error.within("attach_grad");
  }
}

Array grad_of(const Array& array) {
  const std::shared_ptr<Node> node = node_of(array);
  return node ? node->grad : Array();
}

std::shared_ptr<Step> begin_step(const std::shared_ptr<const Operation>& operation,
                                 Arrays originals, Arrays used) {
  auto step = std::make_shared<Step>();
  step->operation = operation;
  bool tracked = operation->learner() != nullptr;
  for (index_t i = 0; i < std::ssize(originals); ++i) {
    Operand& input = step->inputs.emplace_back();
    input.spec = originals[i].spec();
    input.context = originals[i].context();
    input.node = node_of(originals[i]);
    tracked |= input.node != nullptr;
    if (operation->info.input(i).kept) keep(input, used[i]);
  }
  return tracked ? step : nullptr;
}

void finish_step(std::shared_ptr<Step> step, const Array& output) {
  step->output.spec = output.spec();
  step->output.context = output.context();
  if (step->operation->info.keeps_output) keep(step->output, output);
  auto node = std::make_shared<Node>();
  node->step = std::move(step);
  set_node(output, std::move(node));
}

}  // namespace widend
