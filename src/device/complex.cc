#include "core/complex.h"

#include "device/device.h"
#include "device/transfer.h"

namespace widend {

Array as_reals(const Array& array) {
  const index_t last = max(array.shape().rank() - 1, 0);
  const Shape doubled{checked_mul(array.shape().slice(last).size(), 2)};
  return array.reinterpreted(array.shape().slice(0, last) + doubled, part_dtype(array.dtype()));
}

void convert_complex(const Array& to, const Array& from) {
  if (!is_complex(to.dtype())) {
    fail(ErrorKind::type, "converting ", from.dtype(), " to ", to.dtype(),
         " would drop the imaginary parts; take nd.real or nd.abs first");
  }
  Device& device = device_of(to);
  if (is_complex(from.dtype())) return device.convert(as_reals(to), as_reals(from));
  to.writable();
  const DType part = part_dtype(to.dtype());
  for (index_t first = 0; first < to.size(); first += 4 * kMiB) {
    const Shape count{min(4 * kMiB, to.size() - first)};
    const Array pairs = as_reals(to.view(first, count)), values = from.view(first, count);
    device.zero(pairs);
    device.copy_strided(pairs, {0, count, {2}},
                        values.dtype() == part ? values : copy_of(values, part), {0, count, {1}});
  }
}

}  // namespace widend
