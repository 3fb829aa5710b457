// Running an optimizer's rule on the CPU. As in map.h, a rule adds only its inner loop.
#pragma once

#include "device/cpu/map.h"
#include "device/optimizer_job.h"

namespace widend::cpu {

void apply_optimizer(MapLoop loop, const OptimizerJob& job);

template <class T, class Rule>
struct OptimizerBody {
  [[gnu::always_inline]] static void run(const void* rule, void* out, const void* const* in,
                                         index_t count) {
    const Rule f = *static_cast<const Rule*>(rule);
    T* from[2 + Rule::kStates];
    for (index_t k = 0; k < 2 + Rule::kStates; ++k)
      from[k] = static_cast<T*>(const_cast<void*>(in[k]));
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < count; ++i) {
      T states[kMaxStates] = {};
      WIDEND_UNROLL
      for (index_t k = 0; k < Rule::kStates; ++k) states[k] = from[2 + k][i];
      static_cast<T*>(out)[i] = f(from[0][i], from[1][i], states);
      WIDEND_UNROLL
      for (index_t k = 0; k < Rule::kStates; ++k) from[2 + k][i] = states[k];
    }
  }
};

template <class T, class Rule>
void apply_optimizer(const Rule& rule, const OptimizerJob& job) {
  using Body = OptimizerBody<T, Rule>;
  apply_optimizer({compiled<Body>(), &rule}, job);
}

}  // namespace widend::cpu
