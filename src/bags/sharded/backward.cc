// The backward pass of sharded bags. Owners keep the gradients of all minibatches and calls, and
// update each row once, after every process has planned its own update.
#include <cmath>

#include "bags/common/accumulator.h"
#include "bags/common/combiner.h"
#include "bags/sharded/model.h"
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/ops.h"

namespace widend::sharded {
namespace {

const OpInfo& call_info() {
  static const OpInfo& info = *[] {
    auto* own = new OpInfo(bags::call_info());
    own->names = {"ShardedEmbeddingBags"};
    return own;
  }();
  return info;
}

class Call final : public bags::RecordedCall {
 public:
  Call(std::shared_ptr<Model> model, std::shared_ptr<const Input> input,
       std::vector<bags::Batch> served, const Array& winners)
      : RecordedCall(call_info()),
        model_(std::move(model)),
        input_(std::move(input)),
        served_(std::move(served)),
        winners_(winners) {}

  // Always, so that all processes record the call, whichever of them has something to train.
  FusedOptimizer* fused_optimizer() const override { return model_.get(); }
  Communicator* communicator() const override { return model_->communicator.get(); }

  Gradients gradient(const Backward& backward) const override {
    const bags::Model& local = *model_->local;
    Gradients result(backward.inputs());
    index_t first = 1;
    while (first < backward.inputs() && !backward.wants(first)) ++first;
    if (on_any_rank("asking who tracks weights", backward.wants(0))) {
      const Array sums = weights_gradient(backward.dy);
      if (backward.wants(0))
        result[0] = copy_to(astype(sums, backward.spec(0).dtype), backward.context(0));
    }
    if (!bags::passes_table_gradients(local)) return result;
    if (!on_any_rank("asking who tracks tables", first < backward.inputs())) return result;
    const std::vector<bags::CallGradient> calls = send_gradients(backward.dy);
    const bags::BagGradients gradients(local, calls);
    for (index_t i = first; i < backward.inputs(); ++i) {
      if (backward.wants(i)) result[i] = bags::table_gradient(local, i - 1, calls, gradients);
    }
    return result;
  }

  const bags::Model& tables() const override { return *model_->local; }
  bool clips() const override { return model_->layout.config.training.clips(); }

  std::vector<bags::HeldGradient> hold(const Array& dy, bool) const override {
    std::vector<bags::HeldGradient> held;
    for (const auto& [batch, own] : send_gradients(dy)) held.push_back({*batch, own});
    return held;
  }

  // Returns what this process answered in each minibatch, with its gradient.
  std::vector<bags::CallGradient> send_gradients(const Array& dy) const {
    const Routing& routing = input_->routing;
    const Array scaled = as_summed(dy);
    std::vector<bags::CallGradient> calls;
    for (const Exchange& exchange : routing.exchanges) {
      calls.push_back({&served_[calls.size()],
                       exchange.backward_all_to_all(*model_->local, *communicator(), input_->number,
                                                    replies_gradient(routing, exchange, scaled))});
    }
    return calls;
  }

 private:
  bool on_any_rank(const char* step, bool own) const {
    return communicator()->agree(cat(step, " of batch ", input_->number), own);
  }

  // The gradient of the bags' plain sums, on the CPU.
  Array as_summed(const Array& dy) const {
    const Layout& layout = model_->layout;
    Array values =
        astype(dy.context().type == DeviceType::cpu ? dy : copy_to(dy, Context{}), layout.real);
    if (const auto& combiner = input_->routing.batch.combiner)
      return combiner->gradient(values, winners_);
    const double limit = layout.config.training.max_gradient;
    if (!std::isinf(limit)) {
      const Array given = values;
      values = call("broadcast_minimum", {values, number_like(values, limit)});
      call("broadcast_maximum", {values, number_like(values, -limit)}, values);
      if (layout.config.optimizer >= 0) {
        // What was not finite becomes NaN, which the update refuses.
        call("broadcast_sub", {values, call("broadcast_sub", {given, given})}, values);
      }
    }
    if (layout.config.pooling == Pooling::mean || layout.config.pooling == Pooling::sqrtn) {
      if (values.overlaps(dy)) values = copy_of(values);
      divide_bags(values, layout, input_->routing.batch);
    }
    return values;
  }

  // It fetches the rows themselves, since the lookup got only their sums.
  Array weights_gradient(const Array& dy) const override {
    const Layout& layout = model_->layout;
    const bags::Batch& batch = input_->routing.batch;
    const Routing routing(layout, *communicator(), batch, Partials::of_rows, model_->limits);
    const Array scaled = as_summed(dy),
                sums = Array::zeros({batch.ids.shape(), DType::float64}, Context{});
    for (const Exchange& exchange : routing.exchanges) {
      bags::Batch now;
      add_products(sums, layout, routing, exchange,
                   exchange.forward_all_to_all(*model_->local, *communicator(), true, now), scaled);
      for (const bags::Run& run : now.runs) {
        if (now.versions[run.table] != served_[0].versions[run.table])
          bags::refuse_stale_table(run.table);
      }
    }
    return batch.combiner ? batch.combiner->with_padding(sums) : sums;
  }

  const std::shared_ptr<Model> model_;
  const std::shared_ptr<const Input> input_;
  const std::vector<bags::Batch> served_;
  const Array winners_;  // See bags::Combiner.
};

}  // namespace

void record(std::shared_ptr<Model> model, std::shared_ptr<const Input> input,
            std::vector<bags::Batch> served, const Array& winners, const Array& out,
            BagsCall* kept) {
  const auto call = std::make_shared<Call>(model, input, std::move(served), winners);
  if (!kept) return bags::record(*model->local, call, input->weights, out);
  *kept = {call, out};
}

std::function<void()> Model::plan(const std::vector<PendingUpdate>& updates) {
  if (layout.config.optimizer < 0) return [] {};
  try {
    if (layout.config.defers_updates) return local->accumulator->plan_adding(updates);
    communicator->agree(
        cat("an update of bags ", name, " with the learning rate ", double{local->learning_rate}));
    std::vector<bags::CallGradient> calls;
    for (const auto& [call, dy] : updates) {
      for (const bags::CallGradient& own : static_cast<const Call&>(*call).send_gradients(dy))
        calls.push_back(own);
    }
    return local->plan(std::move(calls), layout.config.training);
  } catch (const Error& error) {
    throw error.within("ShardedEmbeddingBags");
  }
}

}  // namespace widend::sharded
