// Moving between images and matrices that have a column for each position of a window. Columns are
// counted through all the samples. The matrices have the working dtype.
#pragma once

#include "ops/nn/windows.h"

namespace widend {

// Columns [first, last) of the matrix that has a row for each channel and tap. `images` starts with
// (samples, channels).
Array unfold(const Array& images, const Windows& windows, index_t first, index_t last);

// The reverse for windows of one tap, which must all be inside the image. It adds a channel's
// `bias`, if that is an array. The caller must have made `images` writable.
void put_columns(const Array& images, const Windows& windows, index_t first, const Array& matrix,
                 const Array& bias = {});

// Calls body(first, last) on ranges of columns that take little memory at `rows` rows, but are
// `least` wide.
void in_tiles(const Device& device, index_t columns, index_t rows, index_t least,
              FunctionRef<void(index_t, index_t)> body);

}  // namespace widend
