// How ids become rows. Every device resolves them with the functions here.
#pragma once

#include <bit>
#include <span>

#include "widend/array.h"

namespace widend {

// The row of an id that reads zeros and gets no gradient.
inline constexpr index_t kNoRow = -1;

// Floats truncate and saturate. NaN is the lowest id, so it clips to row 0 and fails range checks.
template <class T>
WIDEND_INLINE index_t to_id(T stored) {
  const auto value = cast<Compute<T>>(stored);
  if constexpr (std::is_same_v<T, std::uint64_t>) return value >> 63 ? INT64_MAX : value;
  return value != value ? INT64_MIN : cast<index_t>(value);
}

// Maps every id into the table, so no id can reach outside it. Operators that refuse bad ids check
// them first.
struct IdRule {
  index_t extent = 0;  // Positive, unless there are no ids.
  bool wrap = false;   // Modulo the extent; otherwise clip.
  index_t padding = kNoRow;

  WIDEND_INLINE index_t clipped(index_t id) const { return min(max(id, 0), extent - 1); }
  WIDEND_INLINE index_t wrapped(index_t id) const {
    const index_t rest = id >= -extent && id < extent ? id : id % extent;
    return rest < 0 ? rest + extent : rest;
  }
  WIDEND_INLINE index_t unless_padding(index_t row) const { return row == padding ? kNoRow : row; }
};

// The index of the last of `count` > 0 ascending values that is at most `value`, or 0.
WIDEND_INLINE index_t last_at_most(const index_t* values, index_t count, index_t value) {
  index_t index = 0;
  for (index_t left = count; left > 1; left -= left / 2) {
    index += values[index + left / 2] <= value ? left / 2 : 0;
  }
  return index;
}

// The same for a member of some structs.
template <class T>
WIDEND_INLINE index_t last_at_most(const T* list, index_t count, index_t value,
                                   index_t T::* member) {
  index_t index = 0;
  for (index_t left = count; left > 1; left -= left / 2) {
    index += list[index + left / 2].*member <= value ? left / 2 : 0;
  }
  return index;
}

// The index of `row` among `count` ascending stored rows, or kNoRow.
WIDEND_INLINE index_t find_slot(const index_t* stored, index_t count, index_t row) {
  if (count == 0) return kNoRow;
  const index_t slot = last_at_most(stored, count, row);
  return stored[slot] == row ? slot : kNoRow;
}

// How many bits it takes to number `count` things.
inline int bits_for(index_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(max(count, 1) - 1)));
}

// The ids from `position` on have rows from `row` on, and those before it have lower rows.
struct Cut {
  index_t position, row;
};

struct Lookup {
  Array ids;  // Of any dtype and shape; read as a flat list.
  IdRule rule;
  Array stored = {};               // If given, each row is replaced by its slot among these.
  std::span<const Cut> cuts = {};  // Any that are known, ascending. They save sorting some work.
  bool is_sorted_unique = false;   // See sorted_lookup.

  // The number of rows that ids can resolve to.
  index_t rows() const { return stored ? stored.size() : rule.extent; }

  // Whether every id is sure to resolve to a row in [first, last).
  bool is_all_within(index_t first, index_t last) const {
    return first == 0 && last == rule.extent && rule.padding == kNoRow && !stored;
  }

  // The same lookup for a range of the ids.
  Lookup part(index_t first, index_t last) const {
    return {ids.view(first, {last - first}), rule, stored, {}, is_sorted_unique};
  }
};

// For a list of int64 rows that ascend strictly and are below `extent`, as those of a row_sparse
// array do. Summing by these needs no sort.
inline Lookup sorted_lookup(const Array& rows, index_t extent) {
  return {.ids = rows, .rule = {.extent = extent}, .is_sorted_unique = true};
}

// Ids sorted by row. Segment g has row rows[g], and its ids stand at
// positions[starts[g]:starts[g + 1]], in ascending order. All three arrays are int64.
struct Segments {
  Array rows;
  Array starts;
  Array positions;
};

}  // namespace widend
