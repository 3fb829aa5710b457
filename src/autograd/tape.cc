#include "autograd/tape.h"

#include <utility>

#include "autograd/external_writes.h"
#include "autograd/views.h"
#include "core/threads.h"
#include "device/profiler_scope.h"
#include "device/transfer.h"
#include "widend/communicator.h"

namespace widend {
namespace {

thread_local bool recording = false;
thread_local bool training = false;

const Array& unchanged(const Operand& operand, std::string_view name) {
  if (!is_unchanged(operand)) {
    fail(ErrorKind::runtime, "the gradient needs `", name,
         "`, but it, or an array that shares its ",
         "memory, was overwritten after it was recorded; write to a copy instead");
  }
  return operand.kept;
}

void set_node(const Array& array, std::shared_ptr<Node> node) {
  const auto guard = lock(LockId::tape);
  array.node().swap(node);
}

std::shared_ptr<Node> result_node(std::shared_ptr<const TapeEntry> step, index_t output) {
  auto node = std::make_shared<Node>();
  const auto of_integers = [](const Operand& in) { return in.node && in.node->of_integers; };
  node->of_integers = is_integer_or_bool(step->outputs[output].spec.dtype) &&
                      std::ranges::any_of(step->inputs, of_integers);
  node->step = std::move(step);
  node->output = output;
  return node;
}

Array tracked(const Array& array, std::shared_ptr<Node> node) {
  const Array handle = array.detached();
  set_node(handle, std::move(node));
  return handle;
}

}  // namespace

bool& recording_flag() { return recording; }
bool is_recording() { return recording; }
bool set_recording(bool on) { return std::exchange(recording, on); }
bool is_training() { return training; }
bool set_training(bool on) { return std::exchange(training, on); }

// The outermost destructor releases the whole chain in a loop: recursion would overflow the stack.
TapeEntry::~TapeEntry() {
  thread_local std::vector<std::shared_ptr<Node>>* outer_queue = nullptr;
  std::vector<std::shared_ptr<Node>> queue;
  for (Operand& input : inputs) {
    if (input.node) (outer_queue ? *outer_queue : queue).push_back(std::move(input.node));
  }
  if (outer_queue) return;
  outer_queue = &queue;
  while (!queue.empty()) {
    const std::shared_ptr<Node> node = std::move(queue.back());
    queue.pop_back();
  }
  outer_queue = nullptr;
}

Array Backward::stored(index_t input) const {
  const Operand& operand = step_->inputs[input];
  const Array& kept = unchanged(operand, step_->operation->info.input(input).name);
  return recording ? tracked(kept, operand.node) : kept;
}

Array Backward::input(index_t input) const {
  const Array kept = stored(input);
  if (kept.is_dense()) return kept;
  const Array dense = densified(kept, step_->operation->info.input(input).name);
  return recording ? tracked(dense, step_->inputs[input].node) : dense;
}

Array Backward::output(index_t output) const {
  const Array kept = densified(unchanged(step_->outputs[output], "out"), "out");
  return recording ? tracked(kept, result_node(step_, output)) : kept;
}

std::shared_ptr<Node> node_of(const Array& array) {
  const auto guard = lock(LockId::tape);
  return is_live(array.node()) ? array.node() : node_for_writes(array);
}

bool is_tracked(const Array& array) { return node_of(array) != nullptr; }

void attach_grad(const Array& array, GradReq req, SType stype) {
  if (req == GradReq::null) return mark_variable(array, {}, req);
  try {
    mark_variable(array, Array::zeros({array.shape(), array.dtype(), stype}, array.context()), req);
  } catch (const Error& error) {
    throw error.within("attach_grad");
  }
}

void mark_variable(const Array& array, const Array& buffer, GradReq req) {
  if (is_storage_dtype(array.dtype()) && req != GradReq::null) refuse_dtype(array.dtype());
  forget_writes(array);
  if (req == GradReq::null) return set_node(array, nullptr);
  auto node = std::make_shared<Node>();
  node->of_integers = is_integer_or_bool(array.dtype());
  node->grad = buffer.detached();
  node->req = req;
  set_node(array, std::move(node));
}

Array grad_of(const Array& array) {
  const std::shared_ptr<Node> node = node_of(array);
  return node ? node->grad : Array();
}

bool has_fresh_grad(const Array& array) {
  const std::shared_ptr<Node> node = node_of(array);
  return node && node->is_fresh;
}

void set_fresh_grad(const Array& array, bool is_fresh) {
  if (const std::shared_ptr<Node> node = node_of(array)) node->is_fresh = is_fresh;
}

void check_gradient(const Spec& spec, Context context, const Array& gradient,
                    std::string_view name) {
  if (gradient.shape() != spec.shape || gradient.dtype() != spec.dtype ||
      !gradient.context().shares_memory_with(context)) {
    fail(ErrorKind::value, name, " is ", spec.dtype, " of shape ", spec.shape, " on ", context,
         ", but its gradient is ", gradient.dtype(), " of shape ", gradient.shape(), " on ",
         gradient.context());
  }
}

std::shared_ptr<TapeEntry> begin_recording(const std::shared_ptr<const Operation>& operation,
                                           Arrays inputs) {
  auto step = std::make_shared<TapeEntry>();
  step->operation = operation;
  step->node_name = NodeScope::current();
  step->inputs.reserve(inputs.size());
  if (Communicator* communicator = operation->communicator()) {
    static std::atomic<index_t> turns = 0;
    step->collective_order = ++turns;
    step->sequence_number = communicator->sequence_number();
  }
  bool wanted = operation->fused_optimizer() != nullptr;
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    Operand& input =
        step->inputs.emplace_back(inputs[i].spec(), inputs[i].context(), node_of(inputs[i]));
    wanted |= input.node != nullptr;
    if (operation->info.input(i).kept) keep(input, inputs[i]);
  }
  return wanted ? step : nullptr;
}

void finish_recording(std::shared_ptr<TapeEntry> step, Arrays outputs) {
  const OpInfo& info = step->operation->info;
  for (const Array& array : outputs) {
    Operand& output = step->outputs.emplace_back(array.spec(), array.context());
    if (info.keeps_output && !(info.recomputes_half_output && is_half(array.dtype())))
      keep(output, array);
  }
  for (index_t i = 0; i < std::ssize(outputs); ++i) {
    std::shared_ptr<Node> node = result_node(step, i);
    node->version = outputs[i].version();
    set_node(outputs[i], std::move(node));
  }
}

}  // namespace widend
