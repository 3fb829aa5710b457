// Which arrays hold the answers of comparisons. They have a numeric dtype, as in MXNet, so only
// their history tells them from lists of the positions 0 and 1.
#pragma once

#include "widend/registry.h"

namespace widend {

// Whether an operator's result for these inputs is a mask.
bool gives_mask(const OpInfo& info, Arrays inputs);

// `1 - mask` and `mask + mask` may be meant as masks or as positions, so neither is an index.
bool sums_masks(const OpInfo& info, Arrays inputs);
void mark_as_sum_of_masks(const Array& array);
bool is_sum_of_masks(const Array& array);

}  // namespace widend
