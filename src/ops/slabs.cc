#include "ops/slabs.h"

#include "core/device.h"
#include "core/threads.h"
#include "ops/ops.h"
#include "widend/autograd.h"

namespace widend {

Array in_slabs(const Shape& shape, index_t batch_axes, const ArrayList& operands,
               FunctionRef<Array(Arrays)> formula) {
  Device& device = device_of(operands[0]);
  const index_t slab = device.type == DeviceType::gpu ? 1 << 26 : 1 << 21;
  if (is_recording() || shape.size() <= slab) return formula(operands);
  const index_t count = shape.slice(0, batch_axes).size();
  const index_t step = greater(1, slab / (shape.size() / count));
  if (step >= count) return formula(operands);

  const Array out = blank_like(operands[0], shape);
  for (index_t first = 0; first < count; first += step) {
    const auto part_of = [&](const Array& whole) {
      const Array rows = whole.reshaped(Shape{count} + whole.shape().slice(batch_axes));
      return rows.rows(first, lesser(count, first + step));
    };
    ArrayList parts;
    for (const Array& operand : operands) parts.push_back(part_of(operand));
    device.convert(part_of(out), formula(parts));
    allow_interrupt(static_cast<double>(first) / static_cast<double>(count));
  }
  return out;
}

}  // namespace widend
