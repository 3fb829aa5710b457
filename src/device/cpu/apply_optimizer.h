// Running an optimizer's rule on the CPU. As in map.h, a rule adds only its inner loop.
#pragma once

#include "device/cpu/map.h"
#include "device/optimizer_job.h"

namespace widend::cpu {

void rewrite(MapLoop loop, const RewriteJob& job);

template <class T, class Rule>
struct RewriteBody {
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
void rewrite(const Rule& rule, const RewriteJob& job) {
  using Body = RewriteBody<T, Rule>;
  rewrite({compiled<Body>(&Body::run), &rule}, job);
}

}  // namespace widend::cpu
