// What the `image` operators share. The last three axes are height, width and channel.
#pragma once

#include "core/random_stream.h"
#include "ops/common/checks.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/random/first_draws.h"

namespace widend {

inline constexpr const char* kImagesDoc =
    "An image of shape (height, width, channels), or a batch of them.";

// Any axes before the last three count as one.
struct Images {
  index_t count, height, width, channels;

  static Images of(const Spec& data) {
    require_rank(data, "data", 3);
    const Shape& shape = data.shape;
    const index_t batch = shape.rank() - 3;
    return {shape.slice(0, batch).size(), shape[batch], shape[batch + 1], shape[batch + 2]};
  }
  Shape shape() const { return {count, height, width, channels}; }
};

inline Spec with_image_size(Spec images, index_t height, index_t width) {
  images.shape[images.shape.rank() - 3] = height;
  images.shape[images.shape.rank() - 2] = width;
  return {images.shape, images.dtype};
}

// Pixels are computed in float64, which does not hold every int64.
inline void require_pixel_dtype(DType dtype) {
  if (dtype == DType::int64 || dtype == DType::boolean) {
    fail(ErrorKind::type, "`data` must have a float dtype, uint8, int8 or int32, not ", dtype);
  }
}

// The values that an integer dtype of pixels holds.
struct PixelRange {
  double low, high;

  explicit PixelRange(DType dtype)
      : low(dtype == DType::uint8  ? 0
            : dtype == DType::int8 ? -128
                                   : -0x1p31),
        high(dtype == DType::uint8 ? 255 : -low - 1) {}

  WIDEND_INLINE double clamped(double x) const { return x < low ? low : x > high ? high : x; }
};

// The next number of the process's stream, within (0, 1).
inline double draw_unit() { return open_unit(reserve_random(1)[0].pair(0)); }

}  // namespace widend
