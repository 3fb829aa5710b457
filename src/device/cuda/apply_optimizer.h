// Running an optimizer's rule on a GPU.
#pragma once

#include "device/cuda/launch.h"
#include "device/elements.h"
#include "device/optimizer_job.h"

namespace widend::cuda {

template <class T, class Rule>
struct OptimizerElement {
  Rule rule;
  OptimizerJob job;

  __device__ void operator()(index_t i) const {
    const index_t row = job.count == 1 ? 0 : i / job.columns, column = i - row * job.columns;
    T values[2 + kMaxStates] = {};
    WIDEND_UNROLL
    for (index_t k = 0; k < 2 + Rule::kStates; ++k) {
      const OptimizerJob::Operand& input = job.inputs[k];
      values[k] =
          elements::load_real<T>(input.dtype, input.data, input.row(row) * job.columns + column);
    }
    const auto store = [&](const OptimizerJob::Operand& to, T value) {
      if (to.data)
        elements::store_real(to.dtype, to.data, to.row(row) * job.columns + column, value);
    };
    const T result = rule(values[0], values[1], values + 2);
    WIDEND_UNROLL
    for (index_t k = 2; k < 2 + Rule::kStates; ++k) store(job.inputs[k], values[k]);
    store(job.results[0], result);
    store(job.results[1], result);
  }
};

template <class T, class Rule>
void apply_optimizer(const Gpu& gpu, const Rule& rule, const OptimizerJob& job) {
  launch(gpu, job.count * job.columns, OptimizerElement<T, Rule>{rule, job});
}

}  // namespace widend::cuda
