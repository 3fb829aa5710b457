// Checking the ids that a caller passes.
#pragma once

#include <optional>

#include "device/lookup.h"

namespace widend {

enum class OutOfRange {
  clip,
  wrap,
  raise,
  from_end,  // As in Python: negative ids count from the end, and the rest raise.
};

// How errors speak of a lookup.
struct IdNames {
  std::string_view ids;
  std::string_view table;
  std::string_view advice = "";
};

inline IdRule rule_for(index_t extent, OutOfRange mode, index_t padding = kNoRow) {
  return {extent, mode == OutOfRange::wrap || mode == OutOfRange::from_end, padding};
}

// Every whole number from 0 up to this is exact in `dtype`.
index_t largest_exact(DType dtype);

// The dtype of positions up to `largest`: the one `asked` for, which must hold them all; or else
// the `usual` one if that does, and int64 if not.
DType position_dtype(std::optional<DType> asked, DType usual, index_t largest);

// Throws unless every element, as an id, is in [low, high].
void check_range(const Array& values, index_t low, index_t high, std::string_view name);

// Throws for an id that `mode` refuses, and for a float id that may have been rounded.
void check_ids(const Array& ids, index_t extent, OutOfRange mode, const IdNames& names);

}  // namespace widend
