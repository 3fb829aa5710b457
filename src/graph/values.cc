#include "graph/values.h"

#include "ops/common/ops.h"

namespace widend {
namespace {

Shape with_channels_first(const Shape& shape) { return with_axis_moved(shape, -1, 1); }

// With one channel or one pixel, both forms have the same order.
bool is_its_own_transpose(const Shape& channels_first) {
  return channels_first[1] == 1 || channels_first.slice(2).size() == 1;
}

}  // namespace

const Array& Values::get(index_t array) {
  Slot& slot = slots_[array];
  if (slot.own) return slot.own;
  const Shape shape = with_channels_first(slot.moved.shape());
  return slot.own = is_its_own_transpose(shape) ? slot.moved.reshaped(shape)
                                                : move_axis(slot.moved, -1, 1);
}

const Array& Values::channels_last(index_t array) {
  Slot& slot = slots_[array];
  if (slot.moved) return slot.moved;
  const Shape& shape = slot.own.shape();
  return slot.moved = is_its_own_transpose(shape) ? slot.own.reshaped(with_channels_last(shape))
                                                  : move_axis(slot.own, 1, -1);
}

Spec Values::spec(index_t array) const {
  const Slot& slot = slots_[array];
  return slot.own ? slot.own.spec()
                  : Spec{with_channels_first(slot.moved.shape()), slot.moved.dtype()};
}

}  // namespace widend
