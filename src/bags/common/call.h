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

// The distinct ids of a table that the calls used, and a matrix of their gradients.
std::pair<Array, Array> row_gradients(const Model& model, index_t table,
                                      std::span<const CallGradient> calls,
                                      const BagGradients& gradients, DType dtype);

Gradient table_gradient(const Model& model, index_t table, std::span<const CallGradient> calls,
                        const BagGradients& gradients);

[[noreturn]] void refuse_stale_table(index_t table);

// A call of sharded or unsharded bags. `dy` is the gradient of its result.
class RecordedCall : public Operation {
 public:
  using Operation::Operation;

  // Those of this process.
  virtual const Model& tables() const = 0;

  // Whether its bags have a `max_gradient`.
  virtual bool clips() const = 0;

  virtual Array weights_gradient(const Array& dy) const = 0;

  // What a later update of this process's tables needs. It may keep `dy` if the caller `gives` it.
  virtual std::vector<HeldGradient> hold(const Array& dy, bool gives) const = 0;
};

class Call final : public RecordedCall {
 public:
  Call(std::shared_ptr<Model> model, Batch batch);

  Gradients gradient(const Backward& backward) const override;
  FusedOptimizer* fused_optimizer() const override {
    return model_->config.optimizer < 0 ? nullptr : model_.get();
  }

  const Model& tables() const override { return *model_; }
  bool clips() const override { return model_->config.training.clips(); }
  Array weights_gradient(const Array& dy) const override;
  std::vector<HeldGradient> hold(const Array& dy, bool gives) const override;

  const Batch batch;

 private:
  Array weights_gradient(const CallGradient& call, const BagGradients& gradients) const;

  const std::shared_ptr<Model> model_;
};

}  // namespace widend::bags
