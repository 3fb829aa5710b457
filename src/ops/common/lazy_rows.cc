#include "ops/common/lazy_rows.h"

#include "device/transfer.h"
#include "memory/nonzero_runs.h"

namespace widend {

Array nonzero_lazy_rows(const Array& dense) {
  if (dense.bytes() < 16 * kMiB || dense.storage().lazy_bytes() == 0) return {};
  const std::vector<index_t> rows = nonzero_rows(dense, dense.shape()[0]);
  return uploaded(rows, dense.context()).reinterpreted({std::ssize(rows)}, DType::int64);
}

}  // namespace widend
