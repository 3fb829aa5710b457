// Dropout. Its gradient draws the same mask again, so none is stored.
#include "ops/common/elementwise.h"
#include "ops/random/random_blocks.h"

namespace widend {
namespace {

// A block of the stream decides four elements.
struct DrawMask {
  std::uint32_t threshold;
  float* mask;

  WIDEND_INLINE void operator()(index_t i, const RandomBlock& block) const {
    WIDEND_UNROLL
    for (int k = 0; k < 4; ++k) mask[4 * i + k] = block.word[k] >= threshold ? 1.f : 0.f;
  }
};

struct Masked {
  double scale;

  template <class T>
  WIDEND_INLINE T operator()(T x, T kept) const {
    return x * (kept * T(scale));
  }
};

struct Drop {
  RandomStream stream{};
  double p = 0;
  Shape mask;  // It broadcasts to the data's shape.

  static void declare(Schema<Drop>& op) {
    op.name("_Dropout").elementwise().composed_gradient().input("data", "");
  }
  Spec infer(const Spec& data) const { return data; }

  // From element 4 * `block` on.
  Array drawn(Device& device, const Array& like, index_t block, const Shape& shape) const {
    const index_t blocks = ceil_div(shape.size(), 4);
    const Array bits = Array::uninitialized({4 * blocks}, DType::float32, like.context());
    const auto threshold = static_cast<std::uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1));
    for_each_block(device, blocks, {stream.seed, stream.first + block},
                   DrawMask{threshold, bits.writable<float>()});
    return astype(bits.view(0, shape), like.dtype());
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const Masked masked{p < 1 ? 1 / (1 - p) : 0};
    out.writable();
    if (mask != data.shape())
      return map<Types::floats>(masked, out, data, drawn(device, data, 0, mask));
    in_batches(ceil_div(data.size(), 4), 16, [&](index_t first, index_t last) {
      const Shape part{min(data.size(), 4 * last) - 4 * first};
      map<Types::floats>(masked, out.view(4 * first, part), data.view(4 * first, part),
                         drawn(device, data, first, part));
    });
  }
  Gradients gradient(const Backward& b) const { return {call(*this, {b.dy})}; }
};

struct Dropout {
  double p = 0.5;
  enum class Mode { training, always } mode = Mode::training;
  Shape axes;
  std::optional<bool> cudnn_off = false;

  static void declare(Schema<Dropout>& op) {
    op.name("Dropout").composite().doc(
        "Zeroes elements at random, and divides the others by 1 - p.");
    op.input("data", "The input array, of a float dtype.")
        .sparse()
        .param("p", &Dropout::p, "The probability that an element is zeroed.");
    op.param("mode", &Dropout::mode,
             "Whether to drop only in training mode, or always. When it does not drop, the result "
             "is a copy.",
             {"training", "always"});
    op.param("axes", &Dropout::axes, "The axes along which the dropout mask is shared.");
    op.param("cudnn_off", &Dropout::cudnn_off, "Ignored; accepted for compatibility with MXNet.");
  }
  bool drops() const { return p > 0 && (mode == Mode::always || is_training()); }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    if (!(p >= 0 && p <= 1)) fail(ErrorKind::value, "`p` must be from 0 to 1, not ", p);
    distinct_axes(axes, data.shape);
    return {data.shape, data.dtype, drops() ? SType::dense : data.stype};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    if (!drops()) return call("identity", {in[0]}, out);
    Shape mask = in[0].shape();
    for (index_t axis : axes) mask[mask.normalize_axis(axis)] = 1;
    return call(Drop{reserve_random(ceil_div(mask.size(), 4)), p, mask}, in, out);
  }
};

}  // namespace

WIDEND_REGISTER(Dropout);

Array dropout(const Array& array, double p) { return call(Dropout{p}, {array}); }

}  // namespace widend
