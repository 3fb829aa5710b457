// The three primitives that run an operator's own function, and so have to be templates.
// The function is WIDEND_HD, is copied to the device, and must not refer to host memory.
#pragma once

#include "core/schema.h"
#include "cpu/map.h"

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

// Like with_type, but with the type in which elements are computed.
template <Types kTypes, class Body>
void with_compute_type(DType dtype, const Body& body) {
  with_type(dtype, [&]<class T>() {
    if constexpr (kTypes != Types::floats || kIsFloat<T>) body.template operator()<Compute<T>>();
  });
}

// out = function(inputs...), element by element. The inputs have out's dtype and broadcast to its
// shape. The function takes and returns the compute type: float for the 16-bit floats.
template <Types kTypes = Types::all, class Function, class... Inputs>
void map(const Function& function, const Array& out, const Inputs&... inputs) {
  const Array operands[] = {inputs...};
  with_compute_type<kTypes>(out.dtype(), [&]<class T>() {
    cpu::map(cpu::map_loop<T, sizeof...(inputs)>(function), out, operands);
  });
}

// table[rows[i], j] = function(table[rows[i], j], values[i, j]), for strictly ascending int64 rows.
template <Types kTypes = Types::all, class Function>
void map_rows(const Function& function, const Array& table, const Array& rows,
              const Array& values) {
  with_compute_type<kTypes>(table.dtype(), [&]<class T>() {
    cpu::map_rows(cpu::map_loop<T, 2>(function), table, rows, values);
  });
}

// Calls function(i) for each i in [0, count), in any order. Calls must not depend on each other.
template <class Function>
void for_each(Device&, index_t count, const Function& function) {
  cpu::for_each(count, function);
}

}  // namespace widend
