// Reducing many small matrices. A few at a time are laid side by side, so that vectors run across
// them and not along their short rows.
#pragma once

#include "core/function_ref.h"
#include "widend/shape.h"

namespace widend::cpu {

inline constexpr index_t kMostColumns = 1024;

// Whether that pays for an array of (outer, length, inner).
inline bool has_short_axes(index_t outer, index_t length, index_t inner) {
  return outer >= 16 && length > 0 && inner < 16 && length <= 96 / inner;
}

// Calls body(first, columns, matrix) with copies of (length, columns), where column c holds the
// terms of element first + c of (outer, inner).
void side_by_side(const void* data, const Shape& shape, index_t element_bytes,
                  FunctionRef<void(index_t, index_t, const void*)> body);

}  // namespace widend::cpu
