// One call of the bags, as the tape holds it.
#pragma once

#include "bags/uses.h"

namespace widend::bags {

// Its inputs are the per-sample weights, and then each table.
class Call final : public Operation {
 public:
  Call(std::shared_ptr<Model> model, Batch batch);

  Gradients gradient(const Backward& backward) const override;
  Learner* learner() const override {
    return model_->config.optimizer < 0 ? nullptr : model_.get();
  }

  const Batch batch;

 private:
  Array weights_gradient(const Taught& call, const BagGradients& gradients) const;
  Gradient table_gradient(index_t table, const Taught& call, const BagGradients& gradients) const;

  const std::shared_ptr<Model> model_;
};

}  // namespace widend::bags
