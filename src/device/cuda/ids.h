// Reading ids inside kernels.
#pragma once

#include "device/cuda/launch.h"

namespace widend::cuda {

struct Ids {
  explicit Ids(const Array& ids) : data(ids.data()), dtype(ids.dtype()) {}

  __device__ __forceinline__ index_t operator[](index_t i) const {
    if (dtype == DType::int64) return static_cast<const index_t*>(data)[i];
    return with_stored_type(dtype,
                            [&]<class T>() { return to_id(static_cast<const T*>(data)[i]); });
  }

  const void* data;
  DType dtype;
};

// A Lookup: gives the row of the id at a position, or kNoRow.
struct Rows {
  explicit Rows(const Lookup& lookup)
      : ids(lookup.ids),
        rule(lookup.rule),
        stored(lookup.stored ? lookup.stored.data<index_t>() : nullptr),
        slots(lookup.rows()) {}

  __device__ __forceinline__ index_t operator[](index_t i) const {
    const index_t id = ids[i];
    const index_t row = rule.unless_padding(rule.wrap ? rule.wrapped(id) : rule.clipped(id));
    return stored ? find_slot(stored, slots, row) : row;
  }

  Ids ids;
  IdRule rule;
  const index_t* stored;
  index_t slots;
};

}  // namespace widend::cuda
