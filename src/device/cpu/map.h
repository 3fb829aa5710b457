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
#else
#define WIDEND_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep") WIDEND_KEEP_LOOP
#endif

// An operator's inner loop. `flatten` pulls all that it calls into this one function, so all of it
// is compiled for the function's target, and fully optimised where the rest of its file is not.
#ifdef WIDEND_OPTIMIZE_ONLY_LOOPS
#define WIDEND_HOT gnu::flatten, gnu::optimize("O3")
#else
#define WIDEND_HOT gnu::flatten
#endif

namespace widend::cpu {

// A function that sets `kHeavy` is bound by arithmetic and not by memory.
template <class Function, class = void>
inline constexpr bool kIsHeavy = false;
template <class Function>
inline constexpr bool kIsHeavy<Function, std::void_t<decltype(Function::kHeavy)>> =
    Function::kHeavy;

// out[i] = function(in[0][i], ...) over contiguous elements of the working dtype.
using MapFunction = void(const void* function, void* out, const void* const* in, index_t count);

struct MapLoop {
  MapFunction* run;
  const void* function;
  DType working;
};

inline constexpr index_t kMaxMapInputs = 3;

// Copies of the handles would take an atomic operation each, which tiny calls notice.
void map(MapLoop loop, const Array& out, std::initializer_list<const Array*> inputs);

template <class Body, class Result, class... Args>
[[WIDEND_HOT]] Result run_baseline(Args... args) {
  return Body::run(args...);
}

#ifdef __x86_64__
template <class Body, class Result, class... Args>
[[WIDEND_HOT, gnu::target("avx2,fma,f16c")]] Result run_avx2(Args... args) {
  return Body::run(args...);
}

template <class Body, class Result, class... Args>
[[WIDEND_HOT, gnu::target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")]] Result run_avx512(
    Args... args) {
  return Body::run(args...);
}
#endif

// One function, compiled for each instruction set.
template <class Function>
struct Forms {
  Function* by_isa[3] = {};

  Function* chosen() const { return by_isa[static_cast<int>(isa())]; }
};

// Only `kWide` loops get a form for AVX-512, which adds to the build's time. So would taking the
// address of Body::run itself.
template <class Body, bool kWide, class Result, class... Args>
consteval Forms<Result(Args...)> forms_of(Result (*)(Args...)) {
  Forms<Result(Args...)> forms;
#ifdef WIDEND_HAS_BASELINE
  forms.by_isa[0] = run_baseline<Body, Result, Args...>;
#endif
#if defined(WIDEND_HAS_AVX2) || defined(WIDEND_HAS_AVX512)
  forms.by_isa[1] = forms.by_isa[2] = run_avx2<Body, Result, Args...>;
#endif
#ifdef WIDEND_HAS_AVX512
  if constexpr (kWide) forms.by_isa[2] = run_avx512<Body, Result, Args...>;
#endif
  return forms;
}

template <class Body, bool kWide>
inline constexpr auto kForms = forms_of<Body, kWide>(static_cast<decltype(&Body::run)>(nullptr));

// Body::run, compiled for the instruction set in use.
template <class Body, bool kWide = false>
auto compiled() {
  return kForms<Body, kWide>.chosen();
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
  requires(kInputs <= kMaxMapInputs)
inline constexpr Forms<MapFunction> kMapForms =
    kForms<MapBody<T, Function, std::make_index_sequence<kInputs>>,
           kIsFloat<T> && kIsHeavy<Function>>;

// A function's loops for each compute type. As a table, they add no code to its callers.
struct MapLoops {
  Forms<MapFunction> float32, float64, uint8, int8, int32, int64;

  // Throws for a dtype that no kernel computes in.
  MapLoop in(DType dtype, const void* function) const;
};

template <bool kWithIntegers, std::size_t kInputs, class Function>
inline constexpr MapLoops kMapLoops{kMapForms<float, kInputs, Function>,
                                    kMapForms<double, kInputs, Function>};
template <std::size_t kInputs, class Function>
inline constexpr MapLoops kMapLoops<true, kInputs, Function>{
    kMapForms<float, kInputs, Function>,        kMapForms<double, kInputs, Function>,
    kMapForms<std::uint8_t, kInputs, Function>, kMapForms<std::int8_t, kInputs, Function>,
    kMapForms<std::int32_t, kInputs, Function>, kMapForms<std::int64_t, kInputs, Function>};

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

template <class Function>
[[WIDEND_HOT]] void run_scalar(const Function* shared, index_t first, index_t last) {
  const Function function = *shared;
  for (index_t i = first; i < last; ++i) function(i);
}

}  // namespace widend::cpu
