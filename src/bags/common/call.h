// One call of the bags, as the tape holds it.
#pragma once

#include "bags/common/occurrences.h"

namespace widend::bags {

// A call's inputs are the per-sample weights, and then each table.
const OpInfo& call_info();

// Puts a call on the tape, if there is anything for a backward pass to do.
void record(const Model& model, std::shared_ptr<const Operation> call, const Array& weights,
            const Array& out);

// False if this backward pass will apply the lookups' gradient itself. A table's buffer then gets
// only what other layers give it, which an outside optimizer can apply without counting twice.
bool passes_table_gradients(const Model& model);

Gradient table_gradient(const Model& model, index_t table, std::span<const CallGradient> calls,
                        const BagGradients& gradients);

[[noreturn]] void refuse_stale_table(index_t table);

class Call final : public Operation {
 public:
  Call(std::shared_ptr<Model> model, Batch batch);

  Gradients gradient(const Backward& backward) const override;
  FusedOptimizer* fused_optimizer() const override {
    return model_->config.optimizer < 0 ? nullptr : model_.get();
  }

  const Batch batch;

 private:
  Array weights_gradient(const CallGradient& call, const BagGradients& gradients) const;

  const std::shared_ptr<Model> model_;
};

}  // namespace widend::bags
