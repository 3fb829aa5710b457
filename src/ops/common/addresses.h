// Reading and writing at computed offsets. A locator is a function struct, as for `for_each`, that
// gives the offset of item i: a row of a matrix, or an element of a flat array.
#pragma once

#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"

namespace widend {

// Item (o, k, i) of (outer, count, inner) is at (o, ids[item], i) of (outer, rule.extent, inner).
struct Along {
  Reader ids;
  IdRule rule;
  index_t count, inner;

  WIDEND_INLINE index_t operator()(index_t item) const {
    const index_t id = ids.id(item), step = rule.wrap ? rule.wrapped(id) : rule.clipped(id);
    if (count * inner == 1) return item * rule.extent + step;
    const index_t row = quotient(item, inner);
    return (quotient(row, count) * rule.extent + step - row) * inner + item;
  }
};

namespace detail {

template <class Locator>
struct ListOffsets {
  Locator locator;
  index_t* offsets;
  index_t first;

  WIDEND_INLINE void operator()(index_t i) const { offsets[i] = locator(first + i); }
};

template <class Bits, class Locator>
struct PutDistinct {
  Locator locator;
  Bits* out;
  const Bits* values;
  index_t step;

  WIDEND_INLINE void operator()(index_t i) const {
    if (const index_t offset = locator(i); offset != kNoRow) out[offset] = values[i * step];
  }
};

}  // namespace detail

// The offsets of items [first, last), as int64.
template <class Locator>
Array offsets_of(const Locator& locator, index_t first, index_t last, Context context) {
  const Array offsets = Array::uninitialized({last - first}, DType::int64, context);
  for_each_scalar(device_of(context), last - first,
                  detail::ListOffsets<Locator>{locator, offsets.writable<index_t>(), first});
  return offsets;
}

// Offsets are listed this many at a time, which bounds their memory.
inline constexpr index_t kOffsetsAtOnce = 1 << 22;

// Fills `out` with the located rows of `data`, each of `width` elements.
template <class Locator>
void gather_at(const Array& out, const Array& data, const Locator& locator, index_t width = 1) {
  if (out.size() == 0) return;
  out.writable();
  const Array rows = in_rows_of(out, width), table = as_table(in_rows_of(data, width));
  for (index_t first = 0, count = rows.shape()[0]; first < count; first += kOffsetsAtOnce) {
    const index_t last = min(count, first + kOffsetsAtOnce);
    const Array offsets = offsets_of(locator, first, last, out.context());
    device_of(out).gather(rows.rows(first, last), table, {offsets, {.extent = table.shape()[1]}});
  }
}

// The gradient of gather_at, for `data` of `shape`.
template <class Locator>
Gradient gathered_gradient(const Shape& shape, const Array& dy, const Locator& locator,
                           index_t width = 1) {
  if (dy.size() == 0) return {};
  const Shape matrix{shape.size() / width, width};
  const Lookup lookup{offsets_of(locator, 0, dy.size() / width, dy.context()),
                      {.extent = matrix[0]}};
  return view_gradient(shape, 0, matrix, lookup_gradient(matrix, 0, lookup, dy));
}

// Writes `count` elements, or one element that often, to offsets that all differ. kNoRow is none.
template <class Locator>
void put_distinct(const Array& out, const Array& values, const Locator& locator, index_t count) {
  with_bits(out.dtype(), [&]<class Bits>() {
    const detail::PutDistinct<Bits, Locator> put{locator, out.writable<Bits>(), values.data<Bits>(),
                                                 values.size() > 1};
    for_each_scalar(device_of(out), count, put);
  });
}

}  // namespace widend
