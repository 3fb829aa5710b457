// Complex elements. Only operators that declare `takes_complex` ever see them.
#pragma once

#include "widend/array.h"

namespace widend {

template <class T>
struct Complex {
  T re, im;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;

// Calls `body.operator()<Complex<T>>()` for a complex dtype.
template <class Body>
void with_complex(DType dtype, const Body& body) {
  dtype == DType::complex64 ? body.template operator()<Complex<float>>()
                            : body.template operator()<Complex<double>>();
}

// A view of each element's two parts, which doubles the last axis.
Array as_reals(const Array& array);

// Device::convert between two dtypes, of which the target's at least must be complex.
void convert_complex(const Array& to, const Array& from);

}  // namespace widend
