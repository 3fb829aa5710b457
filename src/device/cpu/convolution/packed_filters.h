// Filters in the form that one algorithm's kernels read, which may serve many calls.
#pragma once

#include "device/cpu/convolution/images.h"

namespace widend::cpu {

// Where one of Winograd's declines, the algorithm before it may not.
enum class Algorithm { direct, winograd2, winograd4, depthwise };

// The fastest for images with their channels last, if any suits, once the filters are packed.
std::optional<Algorithm> choose_algorithm(const Filters& filters, const Windows& windows,
                                          index_t samples);

class PackedFilters {
 public:
  PackedFilters(Algorithm algorithm, const Filters& filters);

  // `direct` needs the channels last, and only it allows the residual to be `out` itself.
  // Winograd's return false, with `out` half written, where they would give other results than the
  // direct sums: for infinities, NaN, or neighbouring pixels of very different sizes.
  bool convolve(const Images& out, const Images& images, const Windows& windows,
                const Epilogue& epilogue) const;

  // For filters of one tap: out = rows x filters^T.
  void multiply(float* out, const float* rows, index_t count, const Epilogue& epilogue) const;

  // Winograd's products: for each element of the transforms, to = from x filters^T.
  void multiply_transforms(const TileRow& to, const TileRow& from, index_t tiles) const;

 private:
  struct Stack;
  void multiply_stack(const Stack& stack, index_t positions, const PixelTile& whole) const;

  const Algorithm algorithm_;
  const index_t groups_, filters_, channels_, taps_;
  Array packed_;
};

}  // namespace widend::cpu
