#include "ops/common/launch.h"

namespace widend {

DType detail::mapping_dtype(const Array& out, MapInputs inputs) {
  const auto is_alike = [&](const Array* input) { return input->dtype() == out.dtype(); };
  if (std::ranges::all_of(inputs, is_alike) && !is_storage_dtype(out.dtype())) return out.dtype();
  DType dtypes[cpu::kMaxMapInputs];
  const auto end = std::ranges::transform(inputs, dtypes, &Array::dtype).out;
  return computing_dtype(out.dtype(), {dtypes, end});
}

void detail::map_on_cpu(Types types, DType dtype, const cpu::MapLoops& loops, const void* function,
                        const Array& out, MapInputs inputs) {
  require_dtype(types, dtype, "data");
  cpu::map(loops.in(dtype, function), out, inputs);
}

}  // namespace widend
