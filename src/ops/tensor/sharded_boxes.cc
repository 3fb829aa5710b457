// What the host program needs to move and update the blocks of sharded arrays.
#include "device/transfer.h"
#include "ops/common/box.h"
#include "widend/communicator.h"

namespace widend {

void copy_box(const Shape& shape, const ArrayBox& to, const ArrayBox& from) {
  const Array &target = to.array, &source = from.array;
  if (!target.is_dense() || !source.is_dense() || target.dtype() != source.dtype() ||
      !target.context().shares_memory_with(source.context())) {
    fail(ErrorKind::type, "boxes must be in dense arrays with one dtype and device");
  }
  if (shape.size() == 0) return;
  const auto checked = [&](const ArrayBox& given) {
    Box box{given.offset, shape, given.strides};
    box.within(given.array);
    if (box.is_contiguous()) box.strides = shape.strides();
    return Strided{given.array, box.offset, box.strides};
  };
  device_of(target).copy_strided(shape, checked(to), checked(from));
}

void prepare_rows(const Array& array, const Array& rows) {
  if (array.context().type == DeviceType::cpu) writable_rows(as_table(array), rows);
}

}  // namespace widend
