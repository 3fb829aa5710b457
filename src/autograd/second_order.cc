#include "autograd/second_order.h"

#include "autograd/accumulator.h"
#include "dispatch/builtins.h"

namespace widend {
namespace {

// The gradient of `step`, as an operation from its outputs' gradients to those of `sources`.
class GradientCall final : public Operation {
 public:
  GradientCall(std::shared_ptr<const TapeEntry> step, std::vector<index_t> sources)
      : Operation(description()), step_(std::move(step)), sources_(std::move(sources)) {}

  Gradients gradient(const Backward& backward) const override {
    const OpInfo& forward = step_->operation->info;
    if (forward.second_order != SecondOrder::linear) {
      fail(ErrorKind::runtime, "the gradient of ", forward.label(),
           " cannot be differentiated again");
    }
    // The gradient is the transpose of the operator's linear part, so its own is that part.
    const Backward original(step_, backward.dys);
    ArrayList origin, moved;
    for (index_t i = 0; i < original.inputs(); ++i) {
      const Spec spec{original.spec(i).shape, original.spec(i).dtype};
      for (ArrayList* list : {&origin, &moved}) {
        list->push_back(forward.input(i).kept ? original.input(i).detached()
                                              : Array::zeros(spec, original.context(i)));
      }
    }
    for (std::size_t i = 0; i < sources_.size(); ++i) moved[sources_[i]] = backward.dys[i];
    const ArrayList from = invoke_many(step_->operation, origin);
    const ArrayList to = invoke_many(step_->operation, moved);
    Gradients gradients;
    for (std::size_t i = 0; i < to.size(); ++i)
      gradients.push_back(builtins.subtract(to[i], from[i]));
    return gradients;
  }

 private:
  static const OpInfo& description() {
    static const OpInfo& info = *new OpInfo{.names = {"grad"}, .inputs = {{"gradient"}}};
    return info;
  }

  const std::shared_ptr<const TapeEntry> step_;
  const std::vector<index_t> sources_;
};

// Passes the gradients of its results to its first inputs.
class Tie final : public Operation {
 public:
  Tie() : Operation(description()) {}

  Gradients gradient(const Backward& b) const override { return {b.dys.begin(), b.dys.end()}; }

 private:
  static const OpInfo& description() {
    static const OpInfo& info = *new OpInfo{
        .names = {"grad"}, .inputs = {{"gradient"}}, .second_order = SecondOrder::composed};
    return info;
  }
};

}  // namespace

ArrayList tied_to(Arrays arrays, Arrays variables) {
  ArrayList results;
  for (const Array& array : arrays) {
    ArrayList inputs{array};
    inputs.insert(inputs.end(), variables.begin(), variables.end());
    results.push_back(array.detached());
    finish_recording(begin_recording(std::make_shared<Tie>(), inputs), {&results.back(), 1});
  }
  return results;
}

Gradients recorded_gradients(const std::shared_ptr<const TapeEntry>& step, Arrays dys) {
  const SecondOrder order = step->operation->info.second_order;
  if (order == SecondOrder::composed) return step->operation->gradient({step, dys});

  const PauseRecording pause;
  Gradients gradients = step->operation->gradient({step, dys});
  ArrayList results;
  std::vector<index_t> sources;
  for (index_t i = 0; i < std::ssize(gradients); ++i) {
    const Operand& input = step->inputs[i];
    GradientAccumulator total;
    total.add(std::exchange(gradients[i], {}));
    if (!input.node || total.empty()) continue;
    results.push_back(total.dense(input.spec, input.context).detached());
    sources.push_back(i);
    gradients[i] = results.back();
  }

  auto record = std::make_shared<TapeEntry>();
  record->operation = std::make_shared<GradientCall>(step, std::move(sources));
  for (const Array& dy : dys) record->inputs.push_back({dy.spec(), dy.context(), node_of(dy)});
  if (order == SecondOrder::none) {
    for (const Operand& input : step->inputs) record->inputs.push_back(input);
  }
  finish_recording(std::move(record), results);
  return gradients;
}

}  // namespace widend
