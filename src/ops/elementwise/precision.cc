// Mixed precision, and checks on whole arrays of floats.
#include "device/transfer.h"
#include "ops/common/elementwise.h"

namespace widend {
namespace {

Array copy_as(const Array& data, DType dtype) {
  return data.dtype() == dtype ? call("identity", {data}) : astype(data, dtype);
}

Spec with_float_dtype(const Spec& data, DType dtype) {
  return {data.shape, is_float(data.dtype) ? dtype : data.dtype, data.stype};
}

struct AmpCast {
  DType dtype = DType::float32;

  static void declare(Schema<AmpCast>& op) {
    op.name("amp_cast")
        .composite()
        .doc(
            "Casts a float array to `dtype`, for mixed precision. An array of any other dtype is "
            "copied unchanged.");
    op.input("data", "The input array.")
        .sparse()
        .param("dtype", &AmpCast::dtype, "The dtype to which floats are cast.")
        .required();
  }
  Spec infer(const Spec& data) const { return with_float_dtype(data, dtype); }
  Array compute(Device&, const Spec& result, Arrays in) const {
    return copy_as(in[0], result.dtype);
  }
};

struct AmpMulticast {
  index_t num_outputs = 0;
  bool cast_narrow = false;

  static void declare(Schema<AmpMulticast>& op) {
    op.name("amp_multicast").composite().input("data", "The input arrays.").variadic().sparse();
    op.doc(
        "Casts the float arrays among the inputs to the widest of their dtypes, and copies the "
        "others unchanged.");
    op.param("num_outputs", &AmpMulticast::num_outputs, "The number of input arrays.").required();
    op.param("cast_narrow", &AmpMulticast::cast_narrow,
             "Cast to the narrowest float dtype among the inputs, and not the widest.");
  }
  index_t output_count() const { return num_outputs; }
  SpecList infer(Specs arrays) const {
    require_array_count("num_outputs", num_outputs, arrays);
    std::optional<DType> common;
    for (const Spec& array : arrays) {
      const DType own = array.dtype;
      if (!is_float(own) || own == common) continue;
      const index_t wider_by = common ? size_of(own) - size_of(*common) : 0;
      if (!common || (cast_narrow ? wider_by < 0 : wider_by > 0)) {
        common = own;
      } else if (wider_by == 0 && !cast_narrow) {
        common = DType::float32;  // Neither 16-bit float holds the other.
      }
    }
    SpecList results;
    for (const Spec& array : arrays) {
      results.push_back(with_float_dtype(array, common.value_or(array.dtype)));
    }
    return results;
  }
  ArrayList compute(Device&, const SpecList& specs, Arrays arrays) const {
    ArrayList results;
    for (const Array& array : arrays)
      results.push_back(copy_as(array, specs[results.size()].dtype));
    return results;
  }
};

bool is_all_finite(const Array& array) {
  const Array values = array.is_dense() ? array : array.parts().values;
  if (values.size() == 0 || !is_float(values.dtype())) return true;
  const auto [low, high] = value_range(values);
  return std::isfinite(low.as<double>()) && std::isfinite(high.as<double>());
}

template <bool kMany>
struct AllFinite {
  index_t num_arrays = 1;
  bool init_output = true;

  static void declare(Schema<AllFinite>& op) {
    op.name(kMany ? "multi_all_finite" : "all_finite");
    op.doc("1 if no element is infinite or NaN, and else 0, as float32 of shape (1,).");
    op.input("data", kMany ? "The input arrays." : "The input array.").sparse();
    if (kMany)
      op.variadic().param("num_arrays", &AllFinite::num_arrays, "The number of input arrays.");
    op.param("init_output", &AllFinite::init_output,
             "If false, `out` is left unchanged when all elements are finite, so that several "
             "calls can share it.");
  }
  Spec infer(Specs arrays) const {
    require_array_count("num_arrays", num_arrays, arrays);
    return {{1}, DType::float32};
  }
  Array compute(Device&, Arrays arrays, const Array& out) const {
    const bool finite = std::ranges::all_of(arrays, is_all_finite);
    const Array answer = full({1}, index_t{finite}, DType::float32, arrays[0].context());
    return finite && !init_output && out ? out : answer;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct AllClose {
  double rtol = 1e-5, atol = 1e-8;
  bool equal_nan = true;

  static void declare(Schema<AllClose>& op) {
    op.name("contrib.allclose").storage_dtypes(StorageDTypes::widened);
    op.doc("1 if |a - b| <= atol + rtol * |b| everywhere, and else 0, as uint8 of shape ().");
    op.input("a", "The array to compare with `b`.")
        .input("b", "The reference array, in the shape of `a`.");
    op.param("rtol", &AllClose::rtol, "The relative tolerance.");
    op.param("atol", &AllClose::atol, "The absolute tolerance.");
    op.param("equal_nan", &AllClose::equal_nan, "Count NaN as close to NaN.");
  }
  Spec infer(const Spec& a, const Spec& b) const {
    require_same_shape(a, "a", b, "b");
    return {{}, DType::uint8};
  }
  template <class T>
  WIDEND_INLINE T operator()(T a, T b) const {
    double distance = std::fabs(cast<double>(a) - cast<double>(b));
    if constexpr (sizeof(T) == 8 && std::is_integral_v<T>) {
      distance = cast<double>(static_cast<std::uint64_t>(a > b ? subtract(a, b) : subtract(b, a)));
    }
    const bool near =
        (distance <= atol + rtol * std::fabs(cast<double>(b))) & (subtract(b, b) == 0);
    return (near | (a == b) | (equal_nan & (a != a) & (b != b))) ? T(1) : T(0);
  }
  void forward(Device&, const Array& out, const Array& a, const Array& b) const {
    constexpr index_t kPiece = 1 << 20;
    const DType dtype = comparing_dtype(a.spec(), b.spec()).value_or(DType::float64);
    bool close = true;
    for (index_t first = 0; close && first < a.size(); first += kPiece) {
      const Shape piece{min(kPiece, a.size() - first)};
      const Array each = Array::uninitialized(piece, working_dtype(dtype), out.context());
      map_in(dtype, *this, each, a.view(first, piece), b.view(first, piece));
      close = element(call("min", {each}), 0).as<index_t>() != 0;
    }
    broadcast_into(out, number_like(out, index_t{close}));
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

WIDEND_REGISTER(AmpCast, AmpMulticast, AllFinite<false>, AllFinite<true>, AllClose);

}  // namespace widend
