// The primitives that run an operator's own function, and so have to be templates.
// The function is a struct with a WIDEND_INLINE call operator. It is copied to the device, and must
// not refer to host memory. It is no lambda, because nvcc calls those indirectly on the CPU.
#pragma once

#include "core/complex.h"
#include "core/offset_calculator.h"
#include "device/cpu/map.h"
#include "device/cpu/reduce_axis.h"
#include "dispatch/schema.h"
#include "ops/common/slabs.h"

#ifdef WIDEND_WITH_CUDA
#include "device/cuda/map.h"
#include "device/cuda/reduce_axis.h"
#endif

namespace widend {

enum class Types { floats, numbers, all };

// Throws unless `dtype` is among `types`.
inline void require_dtype(Types types, DType dtype, std::string_view name) {
  if (types == Types::floats && !is_float(dtype)) {
    fail(ErrorKind::type, "`", name, "` must have a float dtype, not ", dtype);
  }
  if (types == Types::numbers && dtype == DType::boolean) {
    fail(ErrorKind::type, "`", name, "` is bool, which has no arithmetic; convert it with astype");
  }
}

// Like with_type, but compiles `body` only for `kTypes`.
template <Types kTypes, class Body>
void with_type_among(DType dtype, const Body& body) {
  require_dtype(kTypes, dtype, "data");
  with_type(dtype, [&]<class T>() {
    constexpr bool kNumber = !std::is_same_v<T, bool8>;
    if constexpr (kTypes == Types::all || (kTypes == Types::numbers ? kNumber : kIsFloat<T>)) {
      body.template operator()<T>();
    }
  });
}

// Calls `body.operator()<Bits>()` with the unsigned type of a dtype's size, to move its elements.
template <class Body>
void with_bits(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body.template operator()<std::uint8_t>();
    case 2: return body.template operator()<std::uint16_t>();
    case 4: return body.template operator()<std::uint32_t>();
    default: return body.template operator()<std::uint64_t>();
  }
}

// Calls `body.operator()<T>()` with the type in which a float dtype is computed.
template <class Body>
void with_real(DType dtype, const Body& body) {
  dtype == DType::float64 ? body.template operator()<double>() : body.template operator()<float>();
}

// Ends the calling function with `call` on `gpu`, if `device` is one.
#ifdef WIDEND_WITH_CUDA
#define WIDEND_IF_GPU(device, ...)                               \
  if (Device& chosen = device; chosen.type == DeviceType::gpu) { \
    const auto& gpu = static_cast<cuda::Gpu&>(chosen);           \
    return __VA_ARGS__;                                          \
  }
#else
#define WIDEND_IF_GPU(device, ...)
#endif

namespace detail {

using MapInputs = std::initializer_list<const Array*>;

DType mapping_dtype(const Array& out, MapInputs inputs);
void map_on_cpu(Types types, DType dtype, const cpu::MapLoops& loops, const void* function,
                const Array& out, MapInputs inputs);

#ifdef WIDEND_WITH_CUDA
template <Types kTypes, class Function, std::size_t kInputs>
void map_on_gpu(const cuda::Gpu& gpu, DType dtype, const Function& function, const Array& out,
                const std::array<Array, kInputs>& inputs) {
  with_type_among<kTypes>(dtype, [&]<class T>() {
    in_one_dtype(dtype, out, inputs, [&](const Array& part, Arrays parts) {
      cuda::map<T>(gpu, function, part, parts, std::make_index_sequence<kInputs>());
    });
  });
}
#endif

}  // namespace detail

// out = function(inputs...), element by element, computed in `dtype`. The inputs broadcast to out's
// shape, and they and the result are converted a block at a time. The function takes and returns
// the compute type: float for the 16-bit floats.
template <Types kTypes = Types::all, class Function, class... Inputs>
void map_in(DType dtype, const Function& function, const Array& out, const Inputs&... inputs) {
  constexpr std::size_t kInputs = sizeof...(inputs);
  WIDEND_IF_GPU(device_of(out), detail::map_on_gpu<kTypes>(gpu, dtype, function, out,
                                                           std::array<Array, kInputs>{inputs...}));
  detail::map_on_cpu(kTypes, dtype, cpu::kMapLoops<kTypes != Types::floats, kInputs, Function>,
                     &function, out, {&inputs...});
}

// The same in out's dtype, or in a wider one if that would round an input.
template <Types kTypes = Types::all, class Function, class... Inputs>
void map(const Function& function, const Array& out, const Inputs&... inputs) {
  map_in<kTypes>(detail::mapping_dtype(out, {&inputs...}), function, out, inputs...);
}

// The same for arrays whose elements are T.
template <class T, class Function, class... Inputs>
void map_as(const Function& function, const Array& out, const Inputs&... inputs) {
  constexpr std::size_t kInputs = sizeof...(inputs);
  WIDEND_IF_GPU(device_of(out),
                cuda::map<T>(gpu, function, out, std::array<Array, kInputs>{inputs...},
                             std::make_index_sequence<kInputs>()));
  cpu::map({cpu::kMapForms<T, kInputs, Function>.chosen(), &function, out.dtype()}, out,
           {&inputs...});
}

// The same for a complex dtype.
template <class Function, class... Inputs>
void map_complex(const Function& function, const Array& out, const Inputs&... inputs) {
  const std::array<Array, sizeof...(inputs)> operands{inputs...};
  in_one_dtype(out.dtype(), out, operands, [&](const Array& part, Arrays parts) {
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      with_complex(part.dtype(), [&]<class T>() { map_as<T>(function, part, parts[kIndex]...); });
    }(std::index_sequence_for<Inputs...>());
  });
}

// Reduces each run of `piece` steps along the middle axis of (outer, n, inner), whose elements are
// T. device/reduce_job.h describes the reducer.
template <class T, class Reducer>
void reduce(const Reducer& reducer, const Array& out, const Array& in, index_t piece) {
  if (out.size() == 0) return;
  in.storage().will_read({in.data(), in.bytes()});
  const ReduceJob job(out, in, piece);
  WIDEND_IF_GPU(device_of(in), cuda::reduce<T>(gpu, reducer, job));
  cpu::reduce<T>(reducer, job);
}

// Calls body(first, last) on ranges of `count` items, short enough that copies of them are small.
inline void in_batches(index_t count, index_t elements_each,
                       FunctionRef<void(index_t, index_t)> body) {
  const index_t step = max(1, (1 << 22) / max(elements_each, 1));
  for (index_t first = 0; first < count && elements_each > 0; first += step) {
    body(first, min(count, first + step));
    allow_interrupt();
  }
}

// A factor for `elements_each` that keeps a batch's intermediate results in a CPU's cache.
inline index_t cache_weight(const Device& device) {
  return device.type == DeviceType::gpu ? 1 : 32;
}

// Calls function(i) for each i in [0, count), in any order. Calls must not depend on each other.
// Each moves about `item_bytes`.
template <class Function>
void for_each([[maybe_unused]] Device& device, index_t count, const Function& function,
              index_t item_bytes = 16) {
  WIDEND_IF_GPU(device, cuda::launch(gpu, count, function));
  cpu::for_each(count, function, item_bytes);
}

namespace detail {

template <class Function>
struct RunInRow {
  Function function;
  index_t columns, run, runs;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t row = runs == 1 ? i : quotient(i, runs), first = (i - row * runs) * run;
    const index_t last = min(columns, first + run);
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t column = first; column < last; ++column) function(row, column);
  }
};

}  // namespace detail

// How many neighbouring elements one item of a loop should take.
inline index_t run_length(const Device& device) {
  return device.type == DeviceType::gpu ? 1 : 4096;
}

// The same for function(row, column). The CPU runs along a row in vectors.
template <class Function>
void for_each_in_rows(Device& device, index_t rows, index_t columns, const Function& function,
                      index_t item_bytes = 32) {
  const index_t run = run_length(device), runs = ceil_div(columns, run);
  for_each(device, rows * runs, detail::RunInRow<Function>{function, columns, run, runs},
           item_bytes * min(columns, run));
}

// The same for a function that vectors would not speed up. The CPU gets only one form of it.
template <class Function>
void for_each_scalar([[maybe_unused]] Device& device, index_t count, const Function& function,
                     index_t item_bytes = 64) {
  WIDEND_IF_GPU(device, cuda::launch(gpu, count, function));
  parallel_for(count, grain_for(item_bytes),
               [&](index_t first, index_t last) { cpu::run_scalar(&function, first, last); });
}

}  // namespace widend
