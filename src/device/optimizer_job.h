// The arguments of `apply_optimizer`, which runs an optimizer's rule on some rows of several
// arrays.
#pragma once

#include "widend/dtype.h"

namespace widend {

inline constexpr index_t kMaxStates = 3;

// Plain data. A Rule has `kStates`, and `T operator()(T weight, T gradient, T* states)`, which
// changes the states and returns the result.
struct OptimizerJob {
  // A matrix of any float dtype. Row i of the job is its row rows[i], or without `rows` its row i.
  struct Operand {
    std::byte* data = nullptr;
    DType dtype = DType::float32;
    const index_t* rows = nullptr;

    WIDEND_INLINE index_t row(index_t i) const { return rows ? rows[i] : i; }
  };

  Operand inputs[2 + kMaxStates];  // The weight, its gradient and the states.
  Operand results[2];              // The second is optional.
  index_t states = 0, count = 0, columns = 0;
  DType working = DType::float32;  // The rule's.
};

}  // namespace widend
