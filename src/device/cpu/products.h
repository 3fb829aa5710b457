// float32 matrix products on our own kernels, whose right factor may be the windows of images.
//
// A tile packs a chunk of the right factor's rows, so that it stays in the second-level cache, and
// reads the left factor where it lies. Chunks depend on the shapes alone, and an element adds its
// terms in their order, so how a result is cut into tiles does not change its bits.
#pragma once

#include "device/device.h"

namespace widend::cpu {

// Tiles start at multiples of these, which every instruction set's registers divide.
inline constexpr index_t kTileRowStep = 6, kTileColumnStep = 16;
inline constexpr index_t kMostTileColumns = 256;

// A left factor whose rows are not contiguous is packed, this many rows at a time.
inline constexpr index_t kPackedRows = 8 * kTileRowStep;

// Element (i, j) is at data[i * down + j * across]. One of those strides is 1.
struct FloatMatrix {
  const float* data;
  index_t down, across;
};

// A matrix with a row for each channel and tap, and a column for each sample and position, from
// (first_row, first_column) on.
struct Patches {
  const float* images;  // All of the array, any element of which may be read.
  index_t size;
  const Windows* windows;
  index_t channels;  // Of a sample.
  index_t first_row, first_column;
};

inline Patches patches_of(const Array& images, const Windows& windows, index_t row,
                          index_t column) {
  return {images.data<float>(), images.size(), &windows, images.shape()[1], row, column};
}

// Element (i, j) is at data[rows[i] + columns[j]], which lets windows be read where they lie.
struct IndexedMatrix {
  const float* data;
  const index_t *rows, *columns;
};

struct ProductTile {
  index_t rows, columns, depth, chunk;
  FloatMatrix left, right;
  Patches patches;        // The right factor, if it has `windows`.
  IndexedMatrix indexed;  // The left factor, if it has `data`.
  float* out;             // Element (i, j) is at out[i * out_down + out_columns[j]].
  index_t out_down;
  const index_t* out_columns;
  const float* bias;  // One for each row, or null.
  bool accumulates;
  bool by_dots;  // For a few columns, if both factors are contiguous along the depth.
  float* room;   // Of room_for(columns, chunk) elements.
};

WIDEND_INLINE index_t packed_columns(index_t columns) { return round_up(columns, 64); }
WIDEND_INLINE index_t room_for(index_t columns, index_t chunk) {
  return (packed_columns(columns) + kPackedRows) * chunk + 16;
}

// Device::gemm, unless it returns false.
bool multiply_floats(const Array& out, const MatrixOperand& a, const MatrixOperand& b);

// Device::convolve by the direct sums, for float32 arrays that have elements.
bool multiply_patches(const Array& out, const ConvolutionJob& job);

}  // namespace widend::cpu
