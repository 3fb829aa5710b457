// The reverse walk over the tape. It knows no operator's gradient, only the order to ask them in.
#include <map>
#include <unordered_map>

#include "autograd/accumulator.h"
#include "autograd/second_order.h"
#include "autograd/update_mode.h"
#include "core/critical_section.h"
#include "core/threads.h"
#include "device/profiler_scope.h"
#include "device/sparse_storage.h"
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "memory/memory_budget.h"
#include "widend/communicator.h"

namespace widend {
namespace {

// Work that the profiler is to count as more of `scope`'s call, whenever it is done.
template <class Result, class... Args>
void profile_as_part_of(std::function<Result(Args...)>& work, const ProfilerScope& scope,
                        Phase phase, const char* name, Context context) {
  if (!scope || !work) return;
  work = [=, work = std::move(work), call = scope.number()](Args... args) {
    const ProfilerScope rest(phase, name, context, call);
    return work(args...);
  };
}

// A gradient has its result's dtype, which promotion may have made another than the input's.
Array in_dtype_of(const Operand& input, Array gradient) {
  const DType dtype = input.spec.dtype;
  if (is_complex(gradient.dtype()) && !is_complex(dtype)) gradient = builtins.real(gradient);
  if (!is_integer_or_bool(dtype) || is_integer_or_bool(gradient.dtype()))
    return builtins.astype(gradient, dtype);
  // Integers that were made from floats are steps of those, with no derivative.
  if (!input.node->of_integers) return {};
  const Array whole = builtins.astype(gradient, dtype);
  if (!builtins.all_equal(whole, gradient)) {
    fail(ErrorKind::type, "the gradient has values that ", dtype,
         " cannot hold; call attach_grad on an array of floats");
  }
  return whole;
}

Gradients gradients_of(const std::shared_ptr<const TapeEntry>& step, Arrays dys) {
  const char* name = step->operation->info.label().data();
  const Context context = dys[0].context();
  const NodeScope node(step->node_name);
  const ProfilerScope scope(Phase::backward, name, context);
  if (scope) {
    for (const Operand& input : step->inputs) scope.add_input(input.spec);
    for (const Operand& output : step->outputs) scope.add_output(output.spec);
  }
  Gradients gradients =
      is_recording() ? recorded_gradients(step, dys) : step->operation->gradient({step, dys});
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    Gradient& gradient = gradients[i];
    const Operand& input = step->inputs[i];
    if (gradient.whole && input.node && gradient.whole.dtype() != input.spec.dtype) {
      gradient.whole = in_dtype_of(input, gradient.whole);
    }
    profile_as_part_of(gradient.add_to, scope, Phase::backward, name, context);
    profile_as_part_of(gradient.put_among, scope, Phase::backward, name, context);
    profile_as_part_of(gradient.as_row_sparse, scope, Phase::backward, name, context);
  }
  return gradients;
}

std::function<void()> planned(FusedOptimizer& fused_optimizer,
                              const std::vector<PendingUpdate>& updates) {
  const char* name = updates[0].call->info.label().data();
  const Context context = updates[0].dy.context();
  const ProfilerScope scope(Phase::update, name, context);
  std::function<void()> change = fused_optimizer.plan(updates);
  profile_as_part_of(change, scope, Phase::update, name, context);
  return change;
}

class BackwardPass {
 public:
  // Runs `work`. An error gains `name`, and is told to the other processes of the graph.
  template <class Work>
  auto with_context(const char* name, const Work& work) {
    try {
      try {
        return work();
      } catch (const Error& error) {
        throw error.within(name);
      }
    } catch (...) {
      for (Communicator* communicator : communicators_) communicator->report();
      for (Communicator* communicator : communicators_) communicator->wait_for_report();
      throw;
    }
  }

  // Finds every node behind the heads, and checks that the walk can be made.
  void explore(Arrays heads) {
    for (const Array& head : heads) {
      heads_.push_back(node_of(head));
      if (!heads_.back()) {
        fail(ErrorKind::runtime,
             "the array was not computed under autograd.record() from an array with attach_grad "
             "or bags with an optimizer, or an earlier backward freed its graph (pass "
             "retain_graph=True to keep it)");
      }
      const std::optional<index_t> recorded = heads_.back()->version;
      if (recorded && *recorded != head.version()) {
        fail(ErrorKind::runtime,
             "the array was changed in place after it was recorded, and its gradient would not "
             "show that; compute the new one under autograd.record(), as in loss = loss / n");
      }
    }
    const auto guard = lock(LockId::tape);
    std::vector<std::shared_ptr<Node>> queue = heads_;
    while (!queue.empty()) {
      const std::shared_ptr<Node> node = std::move(queue.back());
      queue.pop_back();
      Reached& reached = reached_[node.get()];
      if (!reached.node) reached = {node, &task_for(node, queue)};
      ++reached.task->waiting;
    }
  }

  void run(Arrays heads, Arrays head_grads) {
    if (!head_grads.empty() && head_grads.size() != heads.size()) {
      fail(ErrorKind::value, "there are ", heads.size(), " heads but ", head_grads.size(),
           " head gradients");
    }
    for (index_t i = 0; i < std::ssize(heads); ++i) {
      deliver(heads_[i].get(),
              head_gradient(heads[i], head_grads.empty() ? Array() : head_grads[i]));
    }
    // Collective calls go last, and latest first: one order for all, whatever else a graph has.
    while (!ready_.empty() || !collective_.empty()) {
      if (ready_.empty())
        ready_.push_back(collective_.extract(collective_.rbegin()->first).mapped());
      NodeTask& task = *ready_.back();
      ready_.pop_back();
      differentiate(task);
    }
  }

  // Fused optimizers are taken in one order, which avoids deadlock here too.
  void write_buffers_and_update() {
    std::optional<Uninterrupted> whole;
    if (!pending_.empty()) whole.emplace();
    std::vector<std::function<void()>> changes;
    for (const auto& [key, updates] : pending_) changes.push_back(planned(*key.second, updates));
    write_buffers();
    final_barrier();
    for (const auto& change : changes) change();
    for (Node* node : variables_) node->is_fresh = true;
  }

  void final_barrier() const {
    for (Communicator* communicator : communicators_)
      communicator->agree("the end of a backward pass");
  }

  bool reaches(Node* node) const { return reached_.contains(node); }

  // A new array with the storage type of the variable's buffer, or dense if it is to be recorded.
  Array gradient_of(Node* variable) {
    const Array& buffer = variable->grad;
    const GradientAccumulator& accumulator = accumulator_of(variable);
    if (is_recording())
      return builtins.identity(accumulator.dense(buffer.spec(), buffer.context()), {});
    if (!buffer.is_dense()) return accumulator.sparse(buffer);
    return accumulator.separate(buffer.spec(), buffer.context());
  }

  void free_graph() {
    const auto guard = lock(LockId::tape);
    for (auto& [node, reached] : reached_) {
      if (node->step) node->step->is_freed = true;
      node->step = nullptr;
    }
  }

 private:
  // A step, or a variable.
  struct NodeTask {
    std::shared_ptr<const TapeEntry> step;
    index_t waiting = 0;  // Uses of its results whose gradient has yet to arrive.
    std::vector<GradientAccumulator> accumulators;  // One for each result.
  };

  struct Reached {
    std::shared_ptr<Node> node;
    NodeTask* task;
  };

  // Queues a step's inputs when it is first met.
  NodeTask& task_for(const std::shared_ptr<Node>& node, std::vector<std::shared_ptr<Node>>& queue) {
    if (node->grad) {
      variables_.push_back(node.get());
      return tasks_[node.get()] = {nullptr, 0, std::vector<GradientAccumulator>(1)};
    }
    if (!node->step) {
      fail(ErrorKind::runtime,
           "an earlier backward freed part of this graph; pass retain_graph=True to that call");
    }
    NodeTask& task = tasks_[node->step.get()];
    if (task.step) return task;
    Communicator* communicator = node->step->operation->communicator();
    if (communicator && std::ranges::count(communicators_, communicator) == 0)
      communicators_.push_back(communicator);
    for (const Operand& input : node->step->inputs) {
      if (input.node) queue.push_back(input.node);
    }
    return task = {node->step, 0, std::vector<GradientAccumulator>(node->step->outputs.size())};
  }

  GradientAccumulator& accumulator_of(Node* node) {
    return reached_.at(node).task->accumulators[node->output];
  }

  Array head_gradient(const Array& head, const Array& given) const {
    if (!given) return builtins.full(head.shape(), 1, head.dtype(), head.context());
    check_gradient(head.spec(), head.context(), given, "the head");
    const auto overwritten = [&](const Node* variable) { return variable->grad.overlaps(given); };
    return std::ranges::any_of(variables_, overwritten) ? builtins.identity(given, {}) : given;
  }

  void deliver(Node* node, Gradient gradient) {
    accumulator_of(node).add(std::move(gradient));
    NodeTask* task = reached_.at(node).task;
    if (--task->waiting > 0 || !task->step) return;
    task->step->collective_order ? void(collective_[task->step->collective_order] = task)
                                 : ready_.push_back(task);
  }

  // A lookup in a view or copy of a table stays partial all the way to the table.
  void pass_parts_through_view(const TapeEntry& step, GradientAccumulator& accumulator) {
    const std::optional<index_t> offset = step.operation->view_offset();
    if (!offset) return;
    const Operand &input = step.inputs[0], &output = step.outputs[0];
    if (input.spec.dtype != output.spec.dtype) return;
    const bool moved = !input.context.shares_memory_with(output.context);
    for (Gradient& part : accumulator.take_parts()) {
      if (moved && !part.as_row_sparse) {
        accumulator.add(std::move(part));
        continue;
      }
      accumulator_of(input.node.get())
          .add(moved ? builtins.stored_rows_gradient(copy_to(part.as_row_sparse(), input.context))
                     : builtins.view_gradient(input.spec.shape, *offset, output.spec.shape,
                                              std::move(part)));
    }
  }

  void differentiate(NodeTask& task) {
    const TapeEntry& step = *task.step;
    Gradients gradients;
    try {
      std::vector<GradientAccumulator> accumulators = std::move(task.accumulators);
      pass_parts_through_view(step, accumulators[0]);
      // A gradient may reach only some processes, as when the others' blocks are empty.
      const bool is_reached = !std::ranges::all_of(accumulators, &GradientAccumulator::empty);
      Communicator* communicator = step.operation->communicator();
      if (communicator
              ? communicator->agree(cat("the gradient of call ", step.sequence_number), is_reached)
              : is_reached) {
        ArrayList dys;
        for (std::size_t i = 0; i < accumulators.size(); ++i) {
          dys.push_back(accumulators[i].dense(step.outputs[i].spec, step.outputs[i].context));
        }
        gradients = gradients_of(task.step, dys);
        if (FusedOptimizer* fused_optimizer = step.operation->fused_optimizer()) {
          pending_[{fused_optimizer->number, fused_optimizer}].push_back({step.operation, dys[0]});
        }
      }
    } catch (const Error& error) {
      const Error named = error.within(step.operation->info.label());
      if (!step.node_name) throw named;
      throw Error(named.kind, cat(named.what(), "; in node '", *step.node_name, "'"), true);
    }
    gradients.resize(step.inputs.size());
    for (index_t i = 0; i < std::ssize(step.inputs); ++i) {
      if (step.inputs[i].node) deliver(step.inputs[i].node.get(), std::move(gradients[i]));
    }
  }

  // No buffer changes until every other step has succeeded.
  void write_buffers() {
    const CriticalSection section;  // A forked child finds the buffers whole, and unlocked.
    // Other threads may be adding to the same buffers. One order for all avoids deadlock.
    std::sort(variables_.begin(), variables_.end(), std::less());
    std::vector<std::unique_lock<std::recursive_mutex>> locks;
    for (Node* node : variables_) locks.emplace_back(node->writing);

    std::vector<std::pair<Node*, Array>> sparse;
    std::vector<DenseWrite> dense;
    for (Node* node : variables_) {
      if (node->grad.is_dense()) {
        dense.push_back({&accumulator_of(node), node->grad, node->req});
      } else {
        sparse.emplace_back(node, accumulator_of(node).sparse(node->grad));
      }
    }
    const SparseWriteLock writing(!sparse.empty());
    std::vector<std::function<void()>> changes;
    for (const auto& [node, accumulator] : sparse) {
      changes.push_back(
          node->req == GradReq::add
              ? builtins.plan_accumulate(node->grad, accumulator)
              : [to = node->grad, from = accumulator] { to.set_parts(from.parts()); });
    }
    make_room_for(dense);
    const IgnoreMemoryLimit unlimited;
    for (const auto& [accumulator, buffer, req] : dense) accumulator->write_dense(buffer, req);
    for (const auto& change : changes) change();
  }

  std::vector<std::shared_ptr<Node>> heads_;
  std::vector<Communicator*> communicators_;
  std::map<std::pair<index_t, FusedOptimizer*>, std::vector<PendingUpdate>> pending_;
  std::unordered_map<const void*, NodeTask> tasks_;  // By step, or by a variable's node.
  std::unordered_map<Node*, Reached> reached_;
  std::vector<Node*> variables_;
  std::vector<NodeTask*> ready_;
  std::map<index_t, NodeTask*> collective_;  // Collective calls that are ready, in their order.
};

Context context_of(Arrays heads) { return heads.empty() ? Context{} : heads[0].context(); }

}  // namespace

void backward(Arrays heads, Arrays head_grads, bool retain_graph) {
  ProgressScope progress("backward");
  const UpdateMode mode(true);
  const ProfilerScope scope(Phase::walk, "backward", context_of(heads));
  const PauseRecording pause;
  BackwardPass walk;
  walk.with_context("backward", [&] {
    walk.explore(heads);
    walk.run(heads, head_grads);
    walk.write_buffers_and_update();
    if (!retain_graph) walk.free_graph();
  });
}

ArrayList grad(Arrays heads, Arrays head_grads, Arrays variables, bool retain_graph,
               bool create_graph) {
  ProgressScope progress("grad");
  const UpdateMode mode(false);
  const ProfilerScope scope(Phase::walk, "grad", context_of(heads));
  const PauseRecording pause;
  set_recording(create_graph);
  BackwardPass walk;
  return walk.with_context("grad", [&] {
    walk.explore(heads);
    std::vector<std::shared_ptr<Node>> nodes;
    for (const Array& variable : variables) {
      const std::shared_ptr<Node> node = node_of(variable);
      if (!node || !node->grad) {
        fail(ErrorKind::value, "variable ", nodes.size(), " has no attach_grad");
      }
      if (!walk.reaches(node.get())) {
        fail(ErrorKind::value, "the heads were not computed from variable ", nodes.size());
      }
      nodes.push_back(node);
    }
    walk.run(heads, head_grads);
    ArrayList gradients;
    for (const auto& node : nodes) gradients.push_back(walk.gradient_of(node.get()));
    // Even a gradient that is constant depends on the variables, with a derivative of zero.
    if (create_graph) gradients = tied_to(gradients, variables);
    walk.final_barrier();
    if (!retain_graph) walk.free_graph();
    return gradients;
  });
}

}  // namespace widend
