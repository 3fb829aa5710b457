// Running sums. A long axis is cut into pieces, each of which starts from the sum of those before.
#include "ops/common/reduction.h"

#ifdef WIDEND_WITH_CUDA
#include "device/cuda/scan.h"
#endif

namespace widend {
namespace {

// For lines so short that setting up a task would take longer than its sums.
template <class T>
struct ScanShortLine {
  T* out;
  const T* in;
  index_t length, start, step;

  WIDEND_INLINE void operator()(index_t line) const {
    Wide<T> sum = 0;
    WIDEND_KEEP_LOOP
    for (index_t k = 0, at = line * length + start; k < length; ++k, at += step)
      out[at] = cast<T>(sum += cast<Wide<T>>(in[at]));
  }
};

// A task runs down one piece of `kTile` neighbouring columns. `out` may be `in`.
template <class T, index_t kTile>
struct ScanPieces {
  T* out;
  const T* in;
  const Wide<T>* ends;  // The running sum at the end of each piece.
  index_t length, inner, piece, pieces, tiles;
  bool reversed;  // Sums then run from the end.

  WIDEND_INLINE void operator()(index_t task) const {
    const index_t row = tiles == 1 ? task : task / tiles, column = (task - row * tiles) * kTile;
    const index_t outer = pieces == 1 ? row : row / pieces, first = (row - outer * pieces) * piece;
    const index_t columns = kTile == 1 ? 1 : min(kTile, inner - column);
    const index_t count = min(piece, length - first), way = reversed ? -1 : 1;
    const bool continues = reversed ? first + count < length : first > 0;
    Wide<T> sums[kTile];
    for (index_t c = 0; c < columns; ++c)
      sums[c] = continues ? ends[(row - way) * inner + column + c] : 0;
    index_t at = (outer * length + first + (reversed ? count - 1 : 0)) * inner + column;
    for (index_t left = count; left > 0; --left, at += way * inner) {
      for (index_t c = 0; c < columns; ++c) {
        out[at + c] = cast<T>(sums[c] += cast<Wide<T>>(in[at + c]));
      }
    }
  }
};

index_t piece_for([[maybe_unused]] Device& device, [[maybe_unused]] index_t inner) {
#ifdef WIDEND_WITH_CUDA
  if (device.type == DeviceType::gpu) return cuda::scan_piece_for(inner);
#endif
  return 8192;
}

void scan(const Array& out, const Array& in, bool reversed) {
  if (in.size() == 0) return;
  Device& device = device_of(in);
  const index_t outer = in.shape()[0], length = in.shape()[1], inner = in.shape()[2];
  const index_t piece = min(length, piece_for(device, inner)), pieces = ceil_div(length, piece);
  const Array ends = Array::uninitialized({pieces > 1 ? outer : 0, pieces, inner},
                                          wide_dtype(in.dtype()), in.context());
  if (pieces > 1) {
    add_pieces({ends, in, piece});
    scan(ends, ends, reversed);
  }
  // Shorter runs would leave most of a warp idle, and neighbouring threads share their cache lines.
  if (length * inner >= 32) {
    WIDEND_IF_GPU(device, cuda::scan_pieces(gpu, out, in, ends, piece, reversed));
  }
  with_type_among<Types::numbers>(in.dtype(), [&]<class T>() {
    if (inner == 1 && length < 32) {
      const ScanShortLine<T> job{out.writable<T>(), in.data<T>(), length, reversed ? length - 1 : 0,
                                 reversed ? -1 : 1};
      return for_each_scalar(device, outer, job, 16 * length);
    }
    const auto task = [&]<index_t kTile>() {
      return ScanPieces<T, kTile>{
          out.writable<T>(),      in.data<T>(), ends.data<Wide<T>>(), length, inner, piece, pieces,
          ceil_div(inner, kTile), reversed};
    };
    if (device.type == DeviceType::gpu || inner == 1) {
      return for_each(device, outer * pieces * inner, task.template operator()<1>(), 16 * piece);
    }
    constexpr index_t kWide = 1024;
    cpu::for_each(outer * pieces * ceil_div(inner, kWide), task.template operator()<kWide>(),
                  8 * piece * min(inner, kWide));
  });
}

struct Cumsum {
  std::optional<index_t> axis;
  std::optional<DType> dtype = {};
  bool reversed = false;  // For the gradient.

  static void declare(Schema<Cumsum>& op) {
    op.name("cumsum")
        .storage_dtypes(StorageDTypes::widened)
        .composed_gradient()
        .input("a", "The input array.");
    op.doc(
        "The cumulative sum along an axis. Floats accumulate in float64, and each sum is rounded "
        "once; integers and bool give int64.");
    op.param("axis", &Cumsum::axis,
             "The axis to work along; by default the array is flattened first.");
    op.param("dtype", &Cumsum::dtype, "The dtype that the elements are first cast to.");
  }
  Spec infer(const Spec& a) const {
    const DType sums = dtype.value_or(result_dtype(Promotion::sum, a));
    require_dtype(Types::numbers, sums, "dtype");
    around_or_flat(a.shape, axis);
    return {axis ? a.shape : Shape{a.size()}, sums};
  }
  void forward(Device& device, const Array& out, const Array& a) const {
    const Shape three = around_or_flat(a.shape(), axis);
    if (out.dtype() != a.dtype()) device.convert(out, a);
    scan(out.reshaped(three), (out.dtype() == a.dtype() ? a : out).reshaped(three), reversed);
  }
  Gradients gradient(const Backward& b) const {
    const Array sums = call(Cumsum{axis, b.dy.dtype(), !reversed}, {b.dy});
    return {reshape(sums, b.spec(0).shape)};
  }
};

}  // namespace

WIDEND_REGISTER(Cumsum);

Array cumsum(const Array& array, index_t axis) { return call(Cumsum{axis}, {array}); }

}  // namespace widend
