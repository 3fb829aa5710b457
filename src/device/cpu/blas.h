// The host program's BLAS and LAPACK, loaded on first use.
#pragma once

#include "core/critical_section.h"
#include "device/blas_scalars.h"
#include "widend/runtime.h"

namespace widend::cpu {

// Readies BLAS for our threads to call. OpenBLAS is held to one thread while a session exists: two
// pools taking turns would spin against each other after every call.
class BlasSession {
 public:
  // With `own_threads`, BLAS may use up to thread_count() threads, and only this one may call it.
  explicit BlasSession(bool own_threads = false);
  BlasSession(const BlasSession&) = delete;
  ~BlasSession();

  // False for a BLAS whose threads we cannot hold, or if memory has no room for several callers.
  bool allows_parallel_calls() const { return parallel_; }

 private:
  friend class Routine;

  // Surrounds one call, in the thread that makes it.
  class Call {
   public:
    explicit Call(const BlasSession& session);
    Call(const Call&) = delete;
    ~Call();

   private:
    const CriticalSection section_;
    int openmp_threads_ = 0;
  };

  int threads_ = 1;  // BLAS's own, in each call.
  index_t callers_ = 1;
  bool parallel_ = false;
};

// A Fortran routine, which takes every argument by address. Sizes must fit in 32 bits.
class Routine {
 public:
  // `name` lacks its first letter, which follows from float32 or float64.
  Routine(const BlasSession& session, DType dtype, std::string_view name);

  // Of the integers in arrays, and of those that it writes: int32 or int64.
  DType integers() const { return integers_; }

  template <class... Args>
  void operator()(Args... args) const {
    const BlasSession::Call call(session_);
    invoke(passed(args)...);
  }

 private:
  union Integer {
    std::int32_t narrow;
    std::int64_t wide;
  };

  template <class T>
  auto passed(T value) const {
    if constexpr (std::is_same_v<T, index_t>) {
      return integers_ == DType::int64 ? Integer{.wide = value}
                                       : Integer{.narrow = static_cast<std::int32_t>(value)};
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
  void invoke(Args... args) const {
    reinterpret_cast<void (*)(decltype(address(args))...)>(function_)(address(args)...);
  }

  const BlasSession& session_;
  void* function_;
  DType integers_;
};

}  // namespace widend::cpu
