// Running an operator's own function on the CPU. Broadcasting, conversions and threads are
// compiled once, in map.cc; a function adds only its inner loop, once for each instruction set.
#pragma once

#include "core/threads.h"
#include "device/cpu/isa.h"
#include "widend/array.h"

// Clang warns about each loop that it was told this of and could not vectorise, and checks for
// overlap at run time anyway.
#ifdef __clang__
#define WIDEND_INDEPENDENT_ITERATIONS
#define WIDEND_KEEP_LOOP
#else
#define WIDEND_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#define WIDEND_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

namespace widend::cpu {

// A function that sets `kHeavy` is bound by arithmetic and not by memory.
template <class Function, class = void>
inline constexpr bool kIsHeavy = false;
template <class Function>
inline constexpr bool kIsHeavy<Function, std::void_t<decltype(Function::kHeavy)>> =
    Function::kHeavy;

// out[i] = function(in[0][i], ...) over contiguous elements of the working dtype.
struct MapLoop {
  void (*run)(const void* function, void* out, const void* const* in, index_t count);
  const void* function;
  DType working;
};

inline constexpr index_t kMaxMapInputs = 3;

// Copies of the handles would take an atomic operation each, which tiny calls notice.
void map(MapLoop loop, const Array& out, std::initializer_list<const Array*> inputs);

// Kernels::convert, for headers that operators include: these must not see the table of kernels, or
// every change to it would rebuild them all.
void convert_elements(DType to_dtype, void* to, DType from_dtype, const void* from, index_t count);

// `flatten` pulls the whole body into this one function, so all of it is compiled for the target.
template <class Body, class Result, class... Args>
[[gnu::flatten]] Result run_baseline(Args... args) {
  return Body::run(args...);
}

#ifdef __x86_64__
template <class Body, class Result, class... Args>
[[gnu::flatten, gnu::target("avx2,fma,f16c")]] Result run_avx2(Args... args) {
  return Body::run(args...);
}

template <class Body, class Result, class... Args>
[[gnu::flatten, gnu::target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")]] Result run_avx512(
    Args... args) {
  return Body::run(args...);
}
#endif

template <class Body, bool kWide, class Result, class... Args>
auto compiled_as(Result (*)(Args...)) {
#ifdef WIDEND_HAS_AVX512
  if constexpr (kWide) {
    if (isa() >= Isa::avx512) return &run_avx512<Body, Result, Args...>;
  }
#endif
#ifdef WIDEND_HAS_BASELINE
#ifdef WIDEND_HAS_AVX2
  if (isa() >= Isa::avx2) return &run_avx2<Body, Result, Args...>;
#endif
  return &run_baseline<Body, Result, Args...>;
#else
  return &run_avx2<Body, Result, Args...>;
#endif
}

// Body::run, compiled for the instruction set in use. Only `kWide` loops get a form for AVX-512,
// which adds to the build's time. So would taking the address of Body::run itself.
template <class Body, bool kWide = false>
auto compiled() {
  return compiled_as<Body, kWide>(static_cast<decltype(&Body::run)>(nullptr));
}

template <class T, class Function, class Inputs>
struct MapBody;

template <class T, class Function, std::size_t... kInput>
struct MapBody<T, Function, std::index_sequence<kInput...>> {
  [[gnu::always_inline]] static void run(const void* function, void* out, const void* const* in,
                                         index_t count) {
    const Function f = *static_cast<const Function*>(function);
    T* const to = static_cast<T*>(out);
    const T* const from[] = {static_cast<const T*>(in[kInput])...};
    // The output is an input's very elements or apart from it, so iterations are independent.
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < count; ++i) to[i] = f(from[kInput][i]...);
  }
};

template <class T, std::size_t kInputs, class Function>
MapLoop map_loop(const Function& function, DType working) {
  static_assert(kInputs <= kMaxMapInputs);
  using Body = MapBody<T, Function, std::make_index_sequence<kInputs>>;
  constexpr bool kHeavy = kIsFloat<T> && kIsHeavy<Function>;
  return {compiled<Body, kHeavy>(), &function, working};
}

template <class Function>
struct ForEachBody {
  [[gnu::always_inline]] static void run(const Function* function, index_t first, index_t last) {
    const Function f = *function;
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t i = first; i < last; ++i) f(i);
  }
};

template <class Function>
void for_each(index_t count, const Function& function, index_t item_bytes) {
  const auto run = compiled<ForEachBody<Function>, kIsHeavy<Function>>();
  parallel_for(count, grain_for(item_bytes),
               [&](index_t first, index_t last) { run(&function, first, last); });
}

}  // namespace widend::cpu
