// The host program's BLAS and LAPACK, loaded on first use.
#pragma once

#include "core/blas_numbers.h"
#include "widend/runtime.h"

namespace widend::cpu {

// A Fortran routine, which takes every argument by address. Sizes must fit in 32 bits.
class Routine {
 public:
  // `name` lacks its first letter, which follows from float32 or float64.
  Routine(DType dtype, std::string_view name);

  template <class... Args>
  void operator()(Args... args) const {
    call(narrowed(args)...);
  }

 private:
  template <class T>
  static auto narrowed(T value) {
    if constexpr (std::is_same_v<T, index_t>) {
      return static_cast<int>(value);
    } else {
      return value;
    }
  }
  template <class T>
  static const void* address(const T& value) {
    if constexpr (std::is_pointer_v<T>) {
      return value;
    } else {
      return &value;
    }
  }
  template <class... Args>
  void call(Args... args) const {
    reinterpret_cast<void (*)(decltype(address(args))...)>(function_)(address(args)...);
  }

  void* function_;
};

// Holds OpenBLAS to one thread while it exists, so that our threads can each call it. Two pools
// taking turns would spin against each other after every call.
class BlasSession {
 public:
  BlasSession();
  BlasSession(const BlasSession&) = delete;
  ~BlasSession();

  // False for a BLAS whose threads we cannot hold; call that one from a single thread.
  bool single_threaded() const;
};

}  // namespace widend::cpu
