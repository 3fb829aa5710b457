#include "dispatch/builtins.h"

#include "device/transfer.h"
#include "ops/common/deferred_fills.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/row_sums.h"
#include "ops/common/strided.h"
#include "ops/optim/accumulate.h"
#include "ops/sparse/csr.h"

namespace widend {

const Builtins builtins{
    .identity = [](const Array& array, const Array& out) { return call("identity", {array}, out); },
    .add = [](const Array& a, const Array& b,
              const Array& out) { return out ? call("broadcast_add", {a, b}, out) : a + b; },
    .subtract = [](const Array& a, const Array& b) { return a - b; },
    .astype = astype,
    .real = [](const Array& array) { return call("real", {array}); },
    .to_dense = [](const Array& array) { return call("_to_dense", {array}); },
    .concat = concat,
    .flat_view = flat_view,
    .reshape = reshape,
    .full = full,
    .zeros = eager_zeros,
    .iota = iota,
    .in_storage = in_storage,
    .all_equal =
        [](const Array& a, const Array& b) {
          return a.shape().size() == 0 ||
                 element(call("min", {call("broadcast_equal", {a, b})}), 0).as<index_t>() != 0;
        },
    .checksum =
        [](const Array& bytes) { return element(call("_checksum", {bytes}), 0).as<index_t>(); },
    .add_row_sparse = add_row_sparse,
    .plan_accumulate = plan_accumulate,
    .stored_rows_gradient = stored_rows_gradient,
    .view_gradient = view_gradient,
    .strided_gradient = strided_gradient,
    .try_defer = try_defer,
};

}  // namespace widend
