// Walking two strided views of one box together.
#pragma once

#include "core/layout.h"
#include "cpu/streaming.h"

namespace widend::cpu {

class StridedCopy {
 public:
  // Strides count elements of `element_bytes`. The box must not be empty.
  StridedCopy(const Shape& shape, const Shape& to_strides, const Shape& from_strides,
              index_t element_bytes)
      : layout_(shape, {to_strides, from_strides}), element_bytes_(element_bytes) {}

  // Copies the box's elements [first, last), counted in row-major order. `to` stands `to_skip`
  // elements after the start of the target, so that a buffer can hold a part of it. Long runs go
  // through `stream`, if there is one.
  void run(std::byte* to, const std::byte* from, index_t first, index_t last, index_t to_skip = 0,
           const Stream* stream = nullptr) const;

 private:
  Layout<2> layout_;
  index_t element_bytes_;
};

}  // namespace widend::cpu
