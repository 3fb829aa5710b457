// Copies, in the same or another dtype.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

struct Cast {
  DType dtype = DType::float32;

  static void declare(Schema<Cast>& op) {
    op.name("cast", "Cast").takes_complex().rearranges().elementwise().composed_gradient();
    op.doc("A copy in another dtype. Floats become integers by dropping their fraction.");
    op.input("data", "The input array, whose storage type the result keeps.").sparse();
    op.param("dtype", &Cast::dtype, "The result's dtype.").required();
  }
  Spec infer(const Spec& data) const { return {data.shape, dtype, data.stype}; }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.same_elements(data)) return;
    data.is_dense() ? device.convert(out, data) : out.set_parts(copy_of(data, dtype).parts());
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {b.dy}; }
};

template <class Op>
struct PlainCopy {
  static void describe(Schema<Op>& op, const char* doc) {
    op.doc(doc)
        .takes_complex()
        .rearranges()
        .elementwise()
        .input("data", "The input array, whose storage type the result keeps.")
        .sparse();
  }
  Spec infer(const Spec& data) const { return data; }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
};

struct Identity : PlainCopy<Identity> {
  static void declare(Schema<Identity>& op) {
    describe(op.name("identity").composed_gradient(), "A copy of the array.");
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {b.dy}; }
};

struct StopGradient : PlainCopy<StopGradient> {
  static void declare(Schema<StopGradient>& op) {
    describe(op.name("stop_gradient", "BlockGrad").also_in_sparse(),
             "A copy through which no gradient flows.");
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

struct MakeLoss : PlainCopy<MakeLoss> {
  static void declare(Schema<MakeLoss>& op) {
    describe(op.name("make_loss").also_in_sparse().composed_gradient(),
             "Marks an array as a loss: a copy whose gradient is 1, whatever the head gradient.");
  }
  Gradients gradient(const Backward& b) const {
    return {full(b.dy.shape(), 1, b.dy.dtype(), b.dy.context())};
  }
};

// The one operator whose input and output may be on different devices.
struct CopyTo {
  std::optional<Context> ctx;

  static void declare(Schema<CopyTo>& op) {
    op.name("_copyto").takes_complex().rearranges().crosses_devices().composed_gradient();
    op.doc("A copy on the device `ctx`, or else into `out`.");
    op.input("data", "The input array.").sparse();
    op.param("ctx", &CopyTo::ctx, "Where to put the copy.");
  }
  Spec infer(const Spec& data) const { return data; }
  Array compute(Device&, const Array& data) const {
    return ctx ? copy_to(data, *ctx) : data.detached();
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const {
    const Context home = b.context(0);
    return {home.shares_memory_with(b.dy.context()) ? b.dy : call(CopyTo{home}, {b.dy})};
  }
};

}  // namespace

WIDEND_REGISTER(Cast, Identity, StopGradient, MakeLoss, CopyTo);

Array astype(const Array& array, DType dtype) {
  return array.dtype() == dtype ? array : call(Cast{dtype}, {array});
}

}  // namespace widend
