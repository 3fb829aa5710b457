#include "ops/common/slabs.h"

#include "core/threads.h"
#include "device/device.h"
#include "device/transfer.h"
#include "ops/common/ops.h"
#include "widend/autograd.h"

namespace widend {

Array in_slabs(const Shape& shape, index_t batch_axes, const ArrayList& operands,
               FunctionRef<Array(Arrays)> formula) {
  Device& device = device_of(operands[0]);
  const index_t slab = device.type == DeviceType::gpu ? 1 << 26 : 1 << 21;
  if (is_recording() || shape.size() <= slab) return formula(operands);
  const index_t count = shape.slice(0, batch_axes).size();
  const index_t step = max(1, slab / (shape.size() / count));
  if (step >= count) return formula(operands);

  const Array out = empty_like(operands[0], shape);
  for (index_t first = 0; first < count; first += step) {
    const auto slab_of = [&](const Array& whole) {
      const Array rows = whole.reshaped(Shape{count} + whole.shape().slice(batch_axes));
      return rows.rows(first, min(count, first + step));
    };
    ArrayList parts;
    for (const Array& operand : operands) parts.push_back(slab_of(operand));
    device.convert(slab_of(out), formula(parts));
    allow_interrupt(static_cast<double>(first) / static_cast<double>(count));
  }
  return out;
}

void for_each_slab(const Shape& shape, Arrays operands, index_t most,
                   FunctionRef<void(index_t, const Shape&, Arrays)> body) {
  std::vector<Shape> strides;
  for (const Array& operand : operands)
    strides.push_back(broadcast_strides(operand.shape(), shape));
  const index_t size = shape.size();
  if (size <= most) return body(0, shape, operands);
  index_t axis = 0;
  while (shape.slice(axis + 1).size() > most) ++axis;
  const Shape inner = shape.slice(axis + 1), dense = shape.strides();
  ArrayList parts(operands.size());
  for (index_t first = 0; first < size;) {
    const index_t count = min(most / dense[axis], shape[axis] - first / dense[axis] % shape[axis]);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Shape& own = operands[i].shape();
      Shape part = (Shape::filled(shape.rank() - own.rank(), 1) + own).slice(axis);
      part[0] = min(part[0], count);
      index_t offset = 0;
      for (index_t a = 0; a <= axis; ++a) offset += first / dense[a] % shape[a] * strides[i][a];
      parts[i] = operands[i].view(offset, part);
    }
    body(first, Shape{count} + inner, parts);
    first += count * dense[axis];
    allow_interrupt(static_cast<double>(first) / static_cast<double>(size));
  }
}

index_t slab_size(Context context) { return context.type == DeviceType::gpu ? 1 << 23 : 1 << 18; }

void in_one_dtype(DType dtype, const Array& out, Arrays inputs,
                  FunctionRef<void(const Array&, Arrays)> body) {
  const auto has_it = [&](const Array& array) { return array.dtype() == dtype; };
  if (has_it(out) && std::ranges::all_of(inputs, has_it)) return body(out, inputs);
  out.writable();
  const auto convert_and_run = [&](index_t first, const Shape& shape, Arrays parts) {
    ArrayList converted;
    for (const Array& part : parts) converted.push_back(has_it(part) ? part : copy_of(part, dtype));
    const Array target = out.view(first, shape);
    if (has_it(out)) return body(target, converted);
    const Array result = Array::uninitialized(shape, dtype, out.context());
    body(result, converted);
    device_of(out).convert(target, result);
  };
  for_each_slab(out.shape(), inputs, slab_size(out.context()), convert_and_run);
}

}  // namespace widend
