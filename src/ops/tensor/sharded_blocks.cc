#include "widend/blocks.h"

#include "autograd/tape.h"
#include "device/transfer.h"
#include "ops/common/reduction.h"

namespace widend {

Array wide_sum(const Array& data, const Shape& kept) {
  const PauseRecording pause;
  const Array sums = Array::uninitialized(kept, wide_dtype(data.dtype()), data.context());
  sum_into(sums, data, kept);
  return sums;
}

Array read_only_alias(const Array& array) {
  array.storage().was_lent = array.storage().was_aliased = true;
  return Array::adopt(const_cast<std::byte*>(array.data()), array.shape(), array.dtype(),
                      array.context(), std::make_shared<Array>(array), /*read_only=*/true);
}

void prepare_rows(const Array& array, const Array& rows) {
  if (array.context().type == DeviceType::cpu) writable_rows(as_table(array), rows);
}

}  // namespace widend
