// The index of a checkpoint's ids, which is searched where it lies. docs/tables.md has its layout.
#pragma once

#include "widend/bags.h"

namespace widend::cpu {

// Sets each key's row, or kNoRow. It throws where the index is damaged.
void find_saved(index_t* rows, const index_t* keys, index_t count, const MappedRows& saved);

}  // namespace widend::cpu
