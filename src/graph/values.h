// The arrays of one run of a graph. Images may be held with their channels last, between the
// layers that prefer that.
#pragma once

#include "ops/common/checks.h"

namespace widend {

class Values {
 public:
  explicit Values(index_t count) : slots_(count) {}

  // These two make the form that is asked for, and keep it for other users.
  const Array& get(index_t array);
  const Array& channels_last(index_t array);

  bool has_channels_last(index_t array) const { return static_cast<bool>(slots_[array].moved); }

  // Either form. Its elements have their storage type, dtype and context in common.
  const Array& any(index_t array) const {
    return slots_[array].own ? slots_[array].own : slots_[array].moved;
  }
  // As the graph's nodes see it.
  Spec spec(index_t array) const;

  void set(index_t array, Array value, bool channels_are_last = false) {
    slots_[array] = channels_are_last ? Slot{{}, std::move(value)} : Slot{std::move(value), {}};
  }
  void drop(index_t array) { slots_[array] = {}; }

 private:
  struct Slot {
    Array own, moved;
  };

  std::vector<Slot> slots_;
};

// (samples, channels, ...) as (samples, ..., channels).
inline Shape with_channels_last(const Shape& shape) { return with_axis_moved(shape, 1, -1); }

}  // namespace widend
