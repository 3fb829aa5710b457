// Checking what a caller passes to the bags.
#pragma once

#include "bags/common/model.h"

namespace widend::bags {

// Dense, and on `context`.
Array checked_integers(const Array& array, std::string_view name, Context context);

// On the CPU, the ids' values are left for the lookup to check as it reads them. An `owned` batch
// has copies. Its ids are int64, as are those of a `wide` one.
Batch checked_batch(const BagsConfig& config, const Array& indices, const Array& offsets,
                    const Array& weights, bool owned, bool wide = false);

// The position of the first id that is outside its fixed table.
std::optional<index_t> find_bad_id(const BagsConfig& config, const Batch& batch);

// Throws if a flat list has such an id.
void check_ids(const BagsConfig& config, index_t table, const Array& ids);

// For an id of a batch that is outside its table, and for one of a plain list.
[[noreturn]] void refuse_id(const BagsConfig& config, const Batch& batch, index_t position);
[[noreturn]] void refuse_id(const BagsConfig& config, index_t table, const Array& ids,
                            index_t position);

}  // namespace widend::bags
