// Constant arrays and ranges.
#include <cmath>

#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/creation_params.h"
#include "ops/common/ids.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// The default dtype of integers between two ends: the first of these that holds them all.
DType dtype_for_integers(const Scalar& a, const Scalar& b) {
  if (!a.is_whole() || !b.is_whole())
    return a.dtype() == DType::uint64 ? a.dtype() : DType::float64;
  for (DType dtype : {DType::float32, DType::float64}) {
    const index_t most = largest_exact(dtype), x = a.as<index_t>(), y = b.as<index_t>();
    if (min(x, y) >= -most && max(x, y) <= most) return dtype;
  }
  return DType::int64;
}

// Throws unless an integer dtype holds both ends of a range, once their fractions are dropped.
void check_ends(DType dtype, const Scalar& first, const Scalar& last) {
  if (!is_integer_or_bool(dtype) || dtype == DType::boolean) return;
  for (const Scalar& end : {first, last}) {
    const Scalar whole = end.is_integer() ? end : std::trunc(end.as<double>());
    require_held(dtype == DType::uint64 ? DType::int64 : dtype, whole, "the value");
    require_held(dtype, whole, "the value");
  }
}

// Calls fill(array), on `out` itself unless no kernel writes its dtype.
void fill_through_carrier(const Array& out, FunctionRef<void(const Array&)> fill) {
  if (!is_storage_dtype(out.dtype())) return fill(out);
  const Array carrier =
      Array::uninitialized(out.shape(), carrier_dtype(out.dtype()), out.context());
  fill(carrier);
  device_of(out).convert(out, carrier);
}

struct Zeros : CreationParams {
  SType stype = SType::dense;

  static void declare(Schema<Zeros>& op) {
    op.name("_zeros")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .doc("Zeros that take memory only where they are written.");
    declare_output(op);
    op.param("stype", &Zeros::stype, "The storage type.", {"default", "row_sparse", "csr"});
  }
  Spec infer() const {
    Spec spec = output(nullptr);
    spec.stype = stype;
    return spec;
  }
  Array compute(Device&, const Spec& result, Arrays) const {
    return Array::zeros(result, ctx.value_or(current_context()));
  }
};

struct Allocate : CreationParams {
  static void declare(Schema<Allocate>& op) {
    op.name("_array")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .doc("An array that the caller is about to fill.");
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const { return output(out); }
  void forward(Device&, const Array&) const {}
};

struct Full : CreationParams {
  Scalar value;

  static void declare(Schema<Full>& op) {
    op.name("_full")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .doc("One value in every element.");
    op.param("val", &Full::value, "The fill value.").required();
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const {
    const bool is_rounded =
        value.is_whole() && cast<index_t>(value.as<float>()) != value.as<index_t>();
    const bool is_usual =
        value.is_integer() ? value.is_whole() && !is_rounded : can_hold(DType::float32, value);
    const Spec spec = output(out, is_usual             ? DType::float32
                                  : value.is_integer() ? dtype_for_integers(value, value)
                                                       : DType::float64);
    require_fill_value(spec.dtype, value);
    return spec;
  }
  void forward(Device& device, const Array& out) const {
    const double real = value.as<double>();
    if (real == 0 && !std::signbit(real)) return device.zero(out);
    broadcast_into(out, scalar_array(value, out.dtype(), out.context()));
  }
};

template <bool kOnes>
struct FilledLike {
  std::optional<Context> ctx;
  std::optional<DType> dtype;

  static void declare(Schema<FilledLike>& op) {
    op.name(kOnes ? "ones_like" : "zeros_like")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .method()
        .also_in_sparse(!kOnes);
    op.doc(kOnes ? "Dense ones with the shape and dtype of `data`."
                 : "Zeros with the shape, dtype and storage type of `data`.");
    op.input("data", "The array whose shape the result takes.").sparse();
    op.param("ctx", &FilledLike::ctx, "The result's device; by default that of `data`.")
        .keyword_only();
    op.param("dtype", &FilledLike::dtype, "The result's dtype; by default that of `data`.")
        .keyword_only();
  }
  Spec infer(const Spec& data) const {
    return {data.shape, dtype.value_or(data.dtype), kOnes ? SType::dense : data.stype};
  }
  Array compute(Device&, const Spec& spec, Arrays in) const {
    const Context context = ctx.value_or(in[0].context());
    return kOnes ? full(spec.shape, 1, spec.dtype, context) : Array::zeros(spec, context);
  }
  Gradients gradient(const Backward&) const { return {{}}; }
};

template <class T, class Number>
struct FillRange {
  T* values;
  Number start, step;
  index_t repeat;

  WIDEND_INLINE void operator()(index_t i) const {
    // Whole numbers are added modulo 2^64: start + i * step fits even where i * step does not.
    using Result = std::conditional_t<std::is_integral_v<Number>, index_t, double>;
    const auto steps = static_cast<Number>(repeat == 1 ? i : i / repeat);
    values[i] = cast<T>(static_cast<Result>(start + steps * step));
  }
};

template <class T, class Number>
void fill_range(Device& device, const Array& out, Number start, Number step, index_t repeat) {
  for_each(device, out.size(), FillRange<T, Number>{out.writable<T>(), start, step, repeat});
}

struct Arange {
  Scalar start, stop, step = 1;
  index_t repeat = 1;
  std::optional<Context> ctx;
  std::optional<DType> dtype;

  static void declare(Schema<Arange>& op) {
    op.name("_arange")
        .storage_dtypes(StorageDTypes::taken)
        .doc("Evenly spaced values in [start, stop); exact for whole numbers.");
    op.param("start", &Arange::start, "The first value.").required();
    op.param("stop", &Arange::stop, "The end of the range, exclusive.").required();
    op.param("step", &Arange::step, "The distance between values.");
    op.param("repeat", &Arange::repeat, "How many times each value is written.");
    op.param("ctx", &Arange::ctx, "The result's device; by default the current context.");
    op.param("dtype", &Arange::dtype,
             "The result's dtype; by default float32, if that holds the values.");
  }
  bool whole() const { return start.is_whole() && step.is_whole(); }
  index_t count() const {
    double steps = std::ceil((stop.as<double>() - start.as<double>()) / step.as<double>());
    if (start.is_integer() && !start.is_whole()) {
      fail(ErrorKind::value, "`start` is ", start, ", which passes the range of int64");
    }
    const bool ends_past_int64 = stop.dtype() == DType::uint64;
    if (whole() && (stop.is_whole() || ends_past_int64) && step.as<index_t>() != 0) {
      const __int128 end =
          ends_past_int64 ? __int128{stop.as<std::uint64_t>()} : stop.as<index_t>();
      const __int128 distance = end - start.as<index_t>();
      const __int128 stride = step.as<index_t>();
      const __int128 exact = (distance + stride - (stride > 0 ? 1 : -1)) / stride;
      if (exact < __int128{1} << 62) return exact > 0 ? static_cast<index_t>(exact) : 0;
      steps = 0x1p62;
    }
    if (step.as<double>() == 0 || !(steps < 0x1p62)) {
      fail(ErrorKind::value, "cannot count from ", start, " to ", stop, " in steps of ", step);
    }
    return max(0, cast<index_t>(steps));
  }
  void check_repeat() const {
    if (repeat < 1) fail(ErrorKind::value, "`repeat` must be at least 1, not ", repeat);
  }
  Scalar value_at(index_t i) const {
    const __int128 exact = start.as<index_t>() + __int128{i} * step.as<index_t>();
    if (whole() && exact == static_cast<index_t>(exact)) return static_cast<index_t>(exact);
    if (whole())
      fail(ErrorKind::value, "the values from ", start, " in steps of ", step,
           " pass the range of int64");
    return start.as<double>() + static_cast<double>(i) * step.as<double>();
  }
  // `usual`, unless that would round whole numbers, or make neighbours among `count` values equal.
  DType dtype_for(index_t count, DType usual) const {
    if (count == 0) return usual;
    const Scalar last = value_at(count - 1);
    const double size = std::max(std::fabs(start.as<double>()), std::fabs(last.as<double>()));
    const auto most = static_cast<double>(largest_exact(usual));
    if (is_integer_or_bool(usual)) {
      if (!whole()) return DType::float64;
      return can_hold(usual, start) && can_hold(usual, last) ? usual : DType::int64;
    }
    if (whole()) {
      const index_t exact = largest_exact(usual), a = start.as<index_t>(), b = last.as<index_t>();
      return min(a, b) >= -exact && max(a, b) <= exact ? usual : dtype_for_integers(start, last);
    }
    const bool tells_apart = count == 1 || std::fabs(step.as<double>()) * most >= 2 * size;
    return tells_apart && can_hold(usual, size) ? usual : DType::float64;
  }
  Spec infer() const {
    check_repeat();
    const index_t values = count();
    if (dtype && values > 0) check_ends(*dtype, start, value_at(values - 1));
    return {{checked_mul(values, repeat)}, dtype ? *dtype : dtype_for(values, DType::float32)};
  }
  void forward(Device& device, const Array& out) const {
    fill_through_carrier(out, [&](const Array& carrier) { fill(device, carrier); });
  }
  void fill(Device& device, const Array& out) const {
    with_type(out.dtype(), [&]<class T>() {
      if (whole()) {
        fill_range<T, std::uint64_t>(device, out, start.as<index_t>(), step.as<index_t>(), repeat);
      } else {
        fill_range<T, double>(device, out, start.as<double>(), step.as<double>(), repeat);
      }
    });
  }
};

struct ArangeLike : Arange {
  std::optional<index_t> axis;

  ArangeLike() { start = 0.0, step = 1.0; }

  static void declare(Schema<ArangeLike>& op) {
    op.name("contrib.arange_like")
        .doc("Evenly spaced values, with another array's shape, and its dtype if that holds them.");
    op.input("data", "The array whose shape the result takes.").sparse();
    op.param("start", &ArangeLike::start, "The first value.");
    op.param("step", &ArangeLike::step, "The distance between values.");
    op.param("repeat", &ArangeLike::repeat, "How many times each value is written.");
    op.param("ctx", &ArangeLike::ctx, "The result's device; by default that of `data`.");
    op.param("axis", &ArangeLike::axis,
             "If given, the result is a vector as long as this axis of `data`.");
  }
  Spec infer(const Spec& data) const {
    check_repeat();
    const Shape& like = data.shape;
    const Shape shape = axis ? Shape{like[like.normalize_axis(*axis)]} : like;
    return {shape, dtype_for(ceil_div(shape.size(), repeat), data.dtype)};
  }
  Array compute(Device&, const Spec& spec, Arrays in) const {
    const Array out = Array::uninitialized(spec.shape, spec.dtype, ctx.value_or(in[0].context()));
    forward(device_of(out), out);
    return out;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct Linspace {
  // Whole ends give exact integers, with fractions dropped.
  struct Between {
    Writer out;
    double start, stop, half_step;
    index_t whole_start, whole_stop, steps;
    bool whole;

    WIDEND_INLINE void operator()(index_t i) const {
      if (whole) {
        const __int128 sum = __int128{whole_start} * (steps - i) + __int128{whole_stop} * i;
        return out.set(i, static_cast<index_t>(sum / steps));
      }
      const double half = static_cast<double>(i) * half_step;
      out.set(i, i == steps                ? stop
                 : std::isfinite(2 * half) ? start + 2 * half
                                           : start + half + half);
    }
  };

  Scalar start, stop;
  index_t num = 0;
  bool endpoint = true;
  std::optional<Context> ctx;
  DType dtype = DType::float32;

  static void declare(Schema<Linspace>& op) {
    op.name("linspace")
        .storage_dtypes(StorageDTypes::taken)
        .doc("A given number of evenly spaced values.");
    op.param("start", &Linspace::start, "The first value.").required();
    op.param("stop", &Linspace::stop, "The end of the range.").required();
    op.param("num", &Linspace::num, "The number of values to generate.").required();
    op.param("endpoint", &Linspace::endpoint, "Include `stop` as the last value.");
    op.param("ctx", &Linspace::ctx, "The result's device; by default the current context.");
    op.param("dtype", &Linspace::dtype, "The result's dtype.");
  }
  Spec infer() const {
    if (num < 0) fail(ErrorKind::value, "`num` must be at least 0, not ", num);
    if (num > 0) check_ends(dtype, start, endpoint && num > 1 ? stop : last_before_stop());
    return {{num}, dtype};
  }
  Scalar last_before_stop() const {
    const double from = start.as<double>(), to = stop.as<double>();
    return num == 1 ? start
                    : std::clamp(to - (to - from) / static_cast<double>(num), -0x1p63,
                                 0x1.fffffffffffffp62);
  }
  void forward(Device& device, const Array& out) const {
    fill_through_carrier(out, [&](const Array& carrier) { fill(device, carrier); });
  }
  void fill(Device& device, const Array& out) const {
    const bool whole = is_integer_or_bool(dtype) && start.is_whole() && stop.is_whole();
    const double from = start.as<double>(), to = stop.as<double>();
    const index_t steps = max(1, num - endpoint);
    for_each_scalar(device, num,
                    Between{Writer(out), from, to, (to / 2 - from / 2) / static_cast<double>(steps),
                            start.as<index_t>(), stop.as<index_t>(), steps, whole});
  }
};

}  // namespace

WIDEND_REGISTER(Zeros, Allocate, Full, FilledLike<false>, FilledLike<true>, Arange, ArangeLike,
                Linspace);

Array full(const Shape& shape, const Scalar& value, DType dtype, Context context) {
  return call(Full{{shape, context, dtype}, value}, {});
}

Array eager_zeros(const Shape& shape, DType dtype, Context context) {
  if (shape.size() > 128 * kMiB / size_of(dtype)) return Array::zeros({shape, dtype}, context);
  const Array out = Array::uninitialized(shape, dtype, context);
  device_of(context).zero(out);
  return out;
}

Array iota(index_t count, Context context) {
  return call(Arange{0, count, 1, 1, context, DType::int64}, {});
}

}  // namespace widend
