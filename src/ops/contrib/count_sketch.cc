// The count sketch (Charikar et al., 2002), as compact bilinear pooling uses it.
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"

namespace widend {
namespace {

struct CountSketch {
  index_t out_dim = 0, processing_batch_size = 32;

  static void declare(Schema<CountSketch>& op) {
    op.name("contrib.count_sketch")
        .composed_gradient()
        .doc("Hashes the last axis into a shorter one: out[..., h[i]] += s[i] * data[..., i].");
    op.input("data", "The input array, of a float dtype.").kept();
    op.input("h", "Each element's bucket, below `out_dim`, as a vector or a single row.").kept();
    op.input("s", "Each element's sign, as a vector or a single row.").kept();
    op.param("out_dim", &CountSketch::out_dim, "The number of buckets.").required();
    op.param("processing_batch_size", &CountSketch::processing_batch_size,
             "Ignored; accepted for compatibility with MXNet.");
  }
  Spec infer(const Spec& data, const Spec& h, const Spec& s) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 1);
    require_at_least(1, out_dim, "out_dim");
    const index_t last = data.shape.rank() - 1, width = data.shape[last];
    require_shape(h, "h", h.shape.rank() == 1 ? Shape{width} : Shape{1, width});
    require_shape(s, "s", s.shape.rank() == 1 ? Shape{width} : Shape{1, width});
    return {data.shape.slice(0, last) + Shape{out_dim}, data.dtype};
  }
  void check_values(const Array&, const Array& h, const Array&) const {
    check_range(h, 0, out_dim - 1, "h");
  }
  void forward(Device& device, const Array& out, const Array& data, const Array& h,
               const Array& s) const {
    const index_t rows = out.size() / out_dim, width = h.size();
    const Array signs = astype(s, data.dtype()).reshaped({width, 1});
    device.zero(out);
    // With the rows last, each bucket adds up whole vectors.
    in_batches(rows, checked_add(width, out_dim), [&](index_t first, index_t last) {
      const index_t count = last - first;
      const Array terms = move_axis(data.view(first * width, {count, width}), 0, 1) * signs;
      const Array part = out.view(first * out_dim, {count, out_dim});
      const Array sums = count == 1 ? part : zeros_like(out, {out_dim, count});
      add_rows(sums.reshaped({1, out_dim, count}), {h, {.extent = out_dim}},
               terms.reshaped({1, width, count}));
      if (count > 1) device.convert(part, move_axis(sums, 0, 1));
    });
  }
  Gradients gradient(const Backward& b) const {
    const Array h = b.input(1).detached().flat(), s = b.input(2);
    const Array gathered = take(b.dy, h, b.dy.shape().rank() - 1);
    Gradients gradients(3);
    if (b.wants(0)) gradients[0] = gathered * reshape(astype(s, b.dy.dtype()), h.shape());
    if (b.wants(2)) {
      gradients[2] =
          reshape(astype(sum_to(gathered * b.input(0), h.shape()), s.dtype()), s.shape());
    }
    return gradients;
  }
};

}  // namespace

WIDEND_REGISTER(CountSketch);

}  // namespace widend
