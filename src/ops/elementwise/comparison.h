// What comparisons and logical operators share. They answer 1 or 0 in their operands' dtype, and
// compute in whichever dtype holds both operands.
#pragma once

#include "ops/common/elementwise.h"

namespace widend {

template <class Op>
struct Predicate : Binary<Op, Types::all> {
  static constexpr Promotion kPromotion = Promotion::comparison;
  static constexpr GivesMask kGivesMask = GivesMask::always;

  void forward(Device&, const Array& out, const Array& lhs, const Array& rhs) const {
    const std::optional<DType> dtype = comparing_dtype(lhs.spec(), rhs.spec());
    dtype ? map_in(*dtype, Op(), out, lhs, rhs) : Op::without_common_dtype(out, lhs, rhs);
  }
};

}  // namespace widend
