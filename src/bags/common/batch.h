// Checking what a caller passes to the bags.
#pragma once

#include "bags/common/model.h"

namespace widend::bags {

// Dense, and on `context`.
Array checked_integers(const Array& array, std::string_view name, Context context);

// On the CPU, the ids' values are left for the lookup to check as it reads them. An `owned` batch
// has copies, with int64 ids.
Batch checked_batch(const BagsConfig& config, const Array& indices, const Array& offsets,
                    const Array& weights, bool owned);

// For an id of a batch that is outside its table, and for one of a plain list.
[[noreturn]] void refuse_id(const BagsConfig& config, const Batch& batch, index_t position);
[[noreturn]] void refuse_id(const BagsConfig& config, index_t table, const Array& ids,
                            index_t position);

}  // namespace widend::bags
