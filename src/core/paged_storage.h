// Blocks whose pages the system supplies as they are touched: lazy zeros, spilled arrays and the
// user's files. One kind may turn into another in place, so pointers into a block stay valid.
#pragma once

#include <memory>

#include "core/storage.h"

namespace widend {

std::shared_ptr<Storage> lazy_zeros(index_t bytes);

// Throws if there is no spill folder, or no room in it.
std::shared_ptr<Storage> spilled_block(index_t bytes);

}  // namespace widend
