// Walking two strided views of one box together.
#pragma once

#include "core/offset_calculator.h"
#include "device/cpu/streaming.h"

namespace widend::cpu {

class StridedCopy {
 public:
  // Strides count elements of `element_bytes`. The box must not be empty.
  StridedCopy(const Shape& shape, const Shape& to_strides, const Shape& from_strides,
              index_t element_bytes);

  // Copies the box's elements [first, last), counted in row-major order. `to` stands `to_skip`
  // elements after the start of the target, so that a buffer can hold a part of it. Long runs go
  // through `stream`, if there is one.
  void run(std::byte* to, const std::byte* from, index_t first, index_t last, index_t to_skip = 0,
           const Stream* stream = nullptr) const;

 private:
  static constexpr index_t kLargestCell = 32;

  template <class T>
  void walk(T* to, const T* from, index_t first, index_t last, index_t to_skip,
            const Stream* stream) const;

  // Short last axes are taken off the layout, whose elements are then cells with these offsets.
  OffsetCalculator<2> layout_;
  index_t element_bytes_, cell_ = 1;
  index_t offsets_[kLargestCell][2];
};

}  // namespace widend::cpu
