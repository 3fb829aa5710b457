// Reading and writing a strided view of an array. None of this is recorded.
#pragma once

#include "autograd/tape.h"
#include "widend/strided_view.h"

namespace widend {

// It shares the array's elements if the view is contiguous.
Array read_view(const Array& array, const StridedView& view);

// `out` may have any shape of the view's size.
void copy_view(const Array& out, const Array& array, const StridedView& view);

// The values broadcast, and are converted a slab at a time.
void write_view(const Array& array, const StridedView& view, const Array& values);

// For an array of shape `whole`, of which only the view was read. It costs only the view.
Gradient strided_gradient(const Shape& whole, const StridedView& view, const Array& dy);

}  // namespace widend
