// Lazy arrays whose untouched elements are not zeros, but get their first values on first use.
//
// Array::data and Array::writable fill all of their array, so code that knows nothing of this is
// right. Code that touches only some rows calls Storage::fill, and then uses Array::address.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "memory/page_set.h"
#include "widend/array.h"

namespace widend {

// Elements are filled in blocks of this many, none of which straddles a page.
inline constexpr index_t kFillBlock = 512;

// The most that are made at once: too few for an operator to use threads on them.
inline constexpr index_t kFillPiece = 16 * kFillBlock;

namespace detail {
extern std::atomic<index_t> fills_and_scopes;
}

// Most programs have none, and their calls look no further.
inline bool fills_are_in_use() { return detail::fills_and_scopes.load(std::memory_order_relaxed); }

// The first values of an array's elements: a function of their positions alone.
class Fill {
 public:
  explicit Fill(DType dtype) : dtype(dtype) { ++detail::fills_and_scopes; }
  Fill(const Fill&) = delete;
  virtual ~Fill() { --detail::fills_and_scopes; }

  // A vector of up to kFillPiece elements, from the start of a block. Any thread may call it.
  virtual Array values(index_t first, index_t count) const = 0;

  const DType dtype;
};

struct LazyContents {
  std::shared_ptr<const Fill> fill;  // Null for zeros.
  std::vector<PageRange> touched;    // The blocks that may hold something else, ascending.
};

// Sorts ranges, and joins those that meet.
void merge_ranges(std::vector<PageRange>& ranges);

// Whether this thread defers the fills of giant arrays: see widend/deferring.h.
bool is_deferring_fills();
bool is_giant(const Spec& spec);

// Whether an array is all of a lazy block.
bool is_whole_lazy_block(const Array& array);

// Nothing unless the array is all of a block that has a pending fill, or is lazy zeros.
std::optional<LazyContents> lazy_contents(const Array& array);

// Whether copies of the array should be as lazy as it is.
bool stays_lazy(const Array& array);

// Whether an array is all of a lazy block that only widend can reach.
bool can_become_lazy(const Array& array);

// The values of `count` elements from `first`, as for Fill::values.
using RangeValues = FunctionRef<Array(index_t first, index_t count)>;

// Replaces all that is in an array that can become lazy. If memory cannot hold the touched blocks,
// it throws and changes nothing.
void set_lazy_contents(const Array& out, const LazyContents& contents, RangeValues touched_values);

// Copies between dense arrays of one size and dtype, if `from` stays lazy and `out` can become so.
bool try_assign_lazily(const Array& out, const Array& from);

}  // namespace widend
