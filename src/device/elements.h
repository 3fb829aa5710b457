// An array's elements inside a kernel, with a dtype that is known only at run time. Every call
// takes the same branch, which costs less than a kernel for each pair of dtypes would to build.
#pragma once

#include "device/lookup.h"

namespace widend {

namespace elements {

template <class To>
WIDEND_INLINE To load(DType dtype, const void* data, index_t i) {
  return with_type(dtype, [&]<class T>() { return cast<To>(static_cast<const T*>(data)[i]); });
}
WIDEND_INLINE index_t load_id(DType dtype, const void* data, index_t i) {
  return with_stored_type(dtype, [&]<class T>() { return to_id(static_cast<const T*>(data)[i]); });
}
template <class From>
WIDEND_INLINE void store(DType dtype, void* data, index_t i, From value) {
  with_type(dtype, [&]<class T>() { static_cast<T*>(data)[i] = cast<T>(value); });
}

// The same for float dtypes alone.
template <class To>
WIDEND_INLINE To load_real(DType dtype, const void* data, index_t i) {
  if (dtype == DType::float32) return cast<To>(static_cast<const float*>(data)[i]);
  if (dtype == DType::float64) return cast<To>(static_cast<const double*>(data)[i]);
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[i];
  return dtype == DType::float16 ? cast<To>(float16{bits}) : cast<To>(bfloat16{bits});
}
template <class From>
WIDEND_INLINE void store_real(DType dtype, void* data, index_t i, From value) {
  if (dtype == DType::float32) {
    static_cast<float*>(data)[i] = cast<float>(value);
  } else if (dtype == DType::float64) {
    static_cast<double*>(data)[i] = value;
  } else {
    static_cast<std::uint16_t*>(data)[i] =
        dtype == DType::float16 ? cast<float16>(value).bits : cast<bfloat16>(value).bits;
  }
}

// For the rarer dtypes the CPU calls these copies, in elements.cc, which keeps the build short.
namespace compiled {
template <class To>
To load(DType dtype, const void* data, index_t i);
index_t load_id(DType dtype, const void* data, index_t i);
template <class From>
void store(DType dtype, void* data, index_t i, From value);
}  // namespace compiled

}  // namespace elements

#ifdef __CUDA_ARCH__
namespace element_access = elements;
#else
namespace element_access = elements::compiled;
#endif

class Reader {
 public:
  Reader() = default;
  explicit Reader(const Array& array) : data_(array.data()), dtype_(array.dtype()) {}

  WIDEND_INLINE explicit operator bool() const { return data_ != nullptr; }

  // As double or index_t.
  template <class To = double>
  WIDEND_INLINE To get(index_t i) const {
    if constexpr (std::is_same_v<To, double>) {
      if (dtype_ == DType::float32) return static_cast<const float*>(data_)[i];
      if (dtype_ == DType::float64) return static_cast<const double*>(data_)[i];
    }
    return element_access::load<To>(dtype_, data_, i);
  }
  WIDEND_INLINE index_t id(index_t i) const {
    if (dtype_ == DType::int64) return static_cast<const index_t*>(data_)[i];
    if (dtype_ == DType::float32) return to_id(static_cast<const float*>(data_)[i]);
    return element_access::load_id(dtype_, data_, i);
  }

 private:
  const void* data_ = nullptr;
  DType dtype_ = DType::float32;
};

class Writer {
 public:
  template <class T>
  using Widest = std::conditional_t<kIsFloat<T>, double, index_t>;

  Writer() = default;
  // Throws if memory could not hold all of the array.
  explicit Writer(const Array& array) : data_(array.writable()), dtype_(array.dtype()) {}

  WIDEND_INLINE explicit operator bool() const { return data_ != nullptr; }

  template <class From>
  WIDEND_INLINE void set(index_t i, From value) const {
    using Usual = std::conditional_t<kIsFloat<From>, float, index_t>;
    if (dtype_ == (kIsFloat<From> ? DType::float32 : DType::int64)) {
      static_cast<Usual*>(data_)[i] = cast<Usual>(value);
    } else {
      element_access::store(dtype_, data_, i, cast<Widest<From>>(value));
    }
  }
  std::byte* at(index_t i) const { return static_cast<std::byte*>(data_) + i * size_of(dtype_); }
  DType dtype() const { return dtype_; }

  WIDEND_INLINE double rounded(double value) const {
    if (dtype_ == DType::float32) return static_cast<float>(value);
    return with_type(dtype_, [&]<class T>() { return cast<double>(cast<T>(value)); });
  }

 private:
  void* data_ = nullptr;
  DType dtype_ = DType::float32;
};

}  // namespace widend
