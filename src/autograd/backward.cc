// The reverse walk over the tape. It knows no operator's gradient, only how to add them up.
#include <map>
#include <unordered_map>

#include "core/device.h"
#include "core/tape.h"
#include "core/threads.h"
#include "core/transfer.h"
#include "ops/ops.h"
#include "ops/partial_gradient.h"
#include "ops/row_sums.h"

namespace widend {
namespace {

// The gradients that have reached one node so far.
class Total {
 public:
  void add(Gradient gradient) {
    if (gradient.whole) whole_ = whole_ ? whole_ + gradient.whole : gradient.whole;
    if (gradient.add_to) parts_.push_back(std::move(gradient));
  }

  bool empty() const { return !whole_ && parts_.empty(); }

  std::vector<Gradient> take_parts() { return std::exchange(parts_, {}); }

  Array dense(const Spec& spec, Context context) const {
    if (whole_ && parts_.empty()) return whole_;
    const Array total = whole_ ? copy_of(whole_) : Array::zeros({spec.shape, spec.dtype}, context);
    for (const Gradient& part : parts_) part.add_to(total);
    return total;
  }

  // Parts go straight into the buffer, so no second array of the table's size is needed.
  void write_dense(const Array& buffer, GradReq req) const {
    if (req == GradReq::add) {
      if (whole_) assign(buffer, buffer + whole_);
    } else {
      whole_ ? assign(buffer, whole_) : device_of(buffer).zero(buffer);
    }
    for (const Gradient& part : parts_) part.add_to(buffer);
  }

  // What a row_sparse buffer is to hold.
  SparseParts row_sparse(const Array& buffer, GradReq req) const {
    const Context context = buffer.context();
    std::vector<Array> terms;
    if (req == GradReq::add) terms.push_back(buffer);
    const auto by_rows = [](const Gradient& part) { return bool(part.as_row_sparse); };
    if (whole_ || !std::ranges::all_of(parts_, by_rows)) {
      const SparseParts every_row{
          copy_of(dense(buffer.spec(), context)), iota(buffer.shape()[0], context), {}};
      terms.push_back(Array::sparse(SType::row_sparse, buffer.shape(), every_row));
    } else {
      for (const Gradient& part : parts_) terms.push_back(part.as_row_sparse());
    }
    return (terms.empty() ? Array::zeros(buffer.spec(), context) : add_row_sparse(terms)).parts();
  }

 private:
  Array whole_;
  std::vector<Gradient> parts_;
};

class Walk {
 public:
  // Finds every node behind the heads, and checks that the walk can be made.
  explicit Walk(Arrays heads) {
    for (const Array& head : heads) {
      heads_.push_back(node_of(head));
      if (!heads_.back()) {
        fail(ErrorKind::runtime,
             "the array was not computed under autograd.record() from an array with attach_grad "
             "or bags with an optimizer, or an earlier backward freed its graph (pass "
             "retain_graph=True to keep it)");
      }
    }
    const auto guard = lock(Guarded::tape);
    std::vector<std::shared_ptr<Node>> queue = heads_;
    while (!queue.empty()) {
      const std::shared_ptr<Node> node = std::move(queue.back());
      queue.pop_back();
      Visit& visit = visits_[node.get()];
      if (visit.waiting++ > 0) continue;
      visit.node = node;
      visit.step = node->step;
      if (node->grad) {
        variables_.push_back(node.get());
        continue;
      }
      if (!visit.step) {
        fail(ErrorKind::runtime,
             "an earlier backward freed part of this graph; pass retain_graph=True to that call");
      }
      for (const Operand& input : visit.step->inputs) {
        if (input.node) queue.push_back(input.node);
      }
    }
  }

  void run(Arrays heads, Arrays head_grads) {
    for (index_t i = 0; i < std::ssize(heads); ++i) {
      deliver(heads_[i].get(),
              head_gradient(heads[i], head_grads.empty() ? Array() : head_grads[i]));
    }
    while (!ready_.empty()) {
      Visit& visit = *ready_.back();
      ready_.pop_back();
      differentiate(visit);
    }
    lessons_.empty() ? write_buffers() : write_buffers_and_learn();
  }

  void free_graph() {
    const auto guard = lock(Guarded::tape);
    for (auto& [node, visit] : visits_) node->step = nullptr;
  }

 private:
  struct Visit {
    std::shared_ptr<Node> node;
    std::shared_ptr<const Step> step;
    index_t waiting = 0;  // Uses of this node whose gradient has yet to arrive.
    Total total;
  };

  Array head_gradient(const Array& head, const Array& given) const {
    if (!given) return full(head.shape(), 1, head.dtype(), head.context());
    if (given.shape() != head.shape() || given.dtype() != head.dtype() ||
        !given.context().shares_memory_with(head.context())) {
      fail(ErrorKind::value, "the head is ", head.dtype(), " of shape ", head.shape(), " on ",
           head.context(), ", but its gradient is ", given.dtype(), " of shape ", given.shape(),
           " on ", given.context());
    }
    const auto overwritten = [&](const Node* variable) { return variable->grad.overlaps(given); };
    return to_dense(std::ranges::any_of(variables_, overwritten) ? copy_of(given) : given);
  }

  void deliver(Node* node, Gradient gradient) {
    Visit& visit = visits_.at(node);
    visit.total.add(std::move(gradient));
    if (--visit.waiting == 0 && visit.step) ready_.push_back(&visit);
  }

  // A lookup in a view or copy of a table stays partial all the way to the table.
  void pass_parts_through_view(const Step& step, Total& total) {
    const std::optional<index_t> offset = step.operation->view_offset();
    const Operand &input = step.inputs[0], &output = step.output;
    if (!offset || input.spec.dtype != output.spec.dtype) return;
    const bool moved = !input.context.shares_memory_with(output.context);
    for (Gradient& part : total.take_parts()) {
      if (moved && !part.as_row_sparse) {
        total.add(std::move(part));
        continue;
      }
      visits_.at(input.node.get())
          .total.add(
              moved ? moved_gradient(input.context, std::move(part))
                    : view_gradient(input.spec.shape, *offset, output.spec.shape, std::move(part)));
    }
  }

  void differentiate(Visit& visit) {
    const Step& step = *visit.step;
    Gradients gradients(step.inputs.size());
    try {
      Total total = std::exchange(visit.total, {});
      pass_parts_through_view(step, total);
      if (!total.empty()) {
        const Array dy = total.dense(step.output.spec, step.output.context);
        gradients = step.operation->gradient({step, dy});
        if (Learner* learner = step.operation->learner()) {
          lessons_[learner].push_back({step.operation, dy});
        }
      }
    } catch (const Error& error) {
      throw error.within(step.operation->info.label());
    }
    for (index_t i = 0; i < std::ssize(step.inputs); ++i) {
      if (step.inputs[i].node) deliver(step.inputs[i].node.get(), std::move(gradients[i]));
    }
  }

  // No buffer changes until every other step has succeeded.
  void write_buffers() {
    // Other threads may be adding to the same buffers. One order for all avoids deadlock.
    std::sort(variables_.begin(), variables_.end(), std::less());
    std::vector<std::unique_lock<std::recursive_mutex>> turns;
    for (Node* node : variables_) turns.emplace_back(node->writing);

    std::vector<std::pair<Array, SparseParts>> replacements;
    for (Node* node : variables_) {
      if (node->grad.is_dense()) continue;
      replacements.emplace_back(node->grad,
                                visits_.at(node).total.row_sparse(node->grad, node->req));
    }
    for (Node* node : variables_) {
      if (node->grad.is_dense()) visits_.at(node).total.write_dense(node->grad, node->req);
    }
    for (const auto& [buffer, parts] : replacements) buffer.set_parts(parts);
  }

  // Learners are taken in the order of their addresses, which avoids deadlock here too.
  void write_buffers_and_learn() {
    const Uninterrupted whole;
    std::vector<std::function<void()>> changes;
    for (const auto& [learner, lessons] : lessons_) changes.push_back(learner->plan(lessons));
    write_buffers();
    for (const auto& change : changes) change();
  }

  std::vector<std::shared_ptr<Node>> heads_;
  std::map<Learner*, std::vector<Lesson>> lessons_;
  std::unordered_map<Node*, Visit> visits_;
  std::vector<Node*> variables_;
  std::vector<Visit*> ready_;
};

}  // namespace

void backward(Arrays heads, Arrays head_grads, bool retain_graph) {
  const Pause pause;
  try {
    if (!head_grads.empty() && head_grads.size() != heads.size()) {
      fail(ErrorKind::value, "there are ", heads.size(), " heads but ", head_grads.size(),
           " head gradients");
    }
    Walk walk(heads);
    walk.run(heads, head_grads);
    if (!retain_graph) walk.free_graph();
  } catch (const Error& error) {
    throw error.within("backward");
  }
}

}  // namespace widend
