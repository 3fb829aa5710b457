// Norms and moments.
#include "device/transfer.h"
#include "ops/common/elementwise.h"
#include "ops/common/reduction.h"

namespace widend {
namespace {

template <class T>
struct AddingAbsolutes : Sums<double> {
  WIDEND_INLINE static double add(double total, Compute<T> x) {
    return total + std::fabs(cast<double>(x));
  }
};

template <class T>
struct AddingSquares : Sums<double> {
  WIDEND_INLINE static double add(double total, Compute<T> x) {
    return total + cast<double>(x) * cast<double>(x);
  }
};

// Sums with a setting for each result.
struct SumsWithSettings {
  using Totals = SumsWithSettings;
  struct Accumulator {
    double setting, sum;
  };

  const double* settings;

  WIDEND_INLINE Accumulator start(index_t result_index) const {
    return {settings[result_index], 0};
  }
  WIDEND_INLINE static Accumulator merge(Accumulator a, Accumulator b) {
    return {a.setting, a.sum + b.sum};
  }
  WIDEND_INLINE static double result(Accumulator total) { return total.sum; }
};

// Adds the squares of x - setting, or of x * setting.
template <class T, bool kScales>
struct AddingDeviations : SumsWithSettings {
  WIDEND_INLINE static Accumulator add(Accumulator total, Compute<T> x) {
    const double term = kScales ? cast<double>(x) * total.setting : cast<double>(x) - total.setting;
    return {total.setting, total.sum + term * term};
  }
};

template <class T, bool kScales>
void add_deviations(const Pass& pass, const Array& settings) {
  const Array each = broadcast_to(settings, pass.reduced_shape);
  reduce<T>(AddingDeviations<T, kScales>{{each.data<double>()}}, pass.out, pass.in, pass.piece);
}

// Over the axes where `kept` has extent 1, in float64.
template <class FirstPass>
Array wide_sums(const Array& data, const Shape& kept, const FirstPass& first) {
  const Array sums = Array::uninitialized(kept, DType::float64, data.context());
  reduce_in_passes(sums, data, kept, DType::float64, true, first, &add_pieces);
  return sums;
}

void add_absolutes_into(const Array& out, const Array& data, const Shape& kept) {
  const auto first = [](const Pass& pass) {
    with_type_among<Types::numbers>(pass.in.dtype(), [&]<class T>() {
      reduce<T>(AddingAbsolutes<T>(), pass.out, pass.in, pass.piece);
    });
  };
  reduce_in_passes(out, data, kept, DType::float64, true, first, &add_pieces);
}

// A power of two that brings a size near 1.
struct Rescaling {
  template <class T>
  WIDEND_INLINE T operator()(T size) const {
    return cast<T>(size > 0x1p400 ? 0x1p-600 : size < 0x1p-400 ? 0x1p600 : 1);
  }
};

Array euclidean_norms(const Array& data, const Shape& kept) {
  if (data.dtype() != DType::float64) {
    const Array sums = wide_sums(data, kept, [](const Pass& pass) {
      with_type_among<Types::numbers>(pass.in.dtype(), [&]<class T>() {
        reduce<T>(AddingSquares<T>(), pass.out, pass.in, pass.piece);
      });
    });
    return call("sqrt", {sums}, sums);
  }
  // Only float64 has values whose squares float64 cannot hold.
  const Array scales = empty_like(data, kept);
  add_absolutes_into(scales, data, kept);
  map<Types::floats>(Rescaling(), scales, scales);
  const auto first = [&](const Pass& pass) { add_deviations<double, true>(pass, scales); };
  return call("sqrt", {wide_sums(data, kept, first)}) / scales;
}

struct Norm : Reduction {
  index_t ord = 2;
  std::optional<DType> out_dtype;

  static void declare(Schema<Norm>& op) {
    op.name("norm").also_in_sparse().method().keeps_output().composed_gradient();
    op.storage_dtypes(StorageDTypes::widened);
    op.doc(
        "The norm of the elements along axes, taken as one vector and computed in float64. Its "
        "gradient at zero is 0.");
    op.input("data", "The input array.").kept().sparse();
    op.param("ord", &Norm::ord,
             "The order of the norm: 1 sums the absolute values, and 2 is the Euclidean norm.");
    op.param("axis", &Norm::axis, "The axes to reduce; by default all of them.");
    op.param("out_dtype", &Norm::out_dtype,
             "The result's dtype; by default the input's, or a float for integers.");
    op.param("keepdims", &Norm::keepdims, "Keep each reduced axis, with extent 1.");
  }
  Spec infer(const Spec& data) const {
    if (ord != 1 && ord != 2) fail(ErrorKind::value, "`ord` must be 1 or 2, not ", ord);
    require_dtype(Types::numbers, data.dtype, "data");
    return {result_shape(data.shape), out_dtype.value_or(result_dtype(Promotion::real, data))};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const Shape kept = kept_shape(data.shape());
    if (!data.is_dense()) return sparse_forward(out, data, kept);
    ord == 1 ? add_absolutes_into(out, data, kept)
             : device.convert(out, euclidean_norms(data, kept));
  }
  void sparse_forward(const Array& out, const Array& data, const Shape& kept) const {
    if (out.size() == 1) {
      const Array whole = call(Norm{{}, ord, out.dtype()}, {data.parts().values});
      return device_of(out).convert(out, whole);
    }
    const Array sums = Array::uninitialized(kept, DType::float64, out.context());
    const SparseParts parts = data.parts();
    const Array terms = copy_of(parts.values, DType::float64);
    sum_into(sums, with_values(data, parts, call(ord == 1 ? "abs" : "square", {terms}, terms)),
             kept);
    device_of(out).convert(out, ord == 1 ? sums : call("sqrt", {sums}));
  }
  Gradients gradient(const Backward& b) const {
    const Array x = b.input(0),
                dy = astype(aligned(b.dy, b), result_dtype(Promotion::real, x.spec()));
    if (ord == 1) return {dy * call("sign", {x})};
    const auto nonzero = [&](const Array& norms) {
      return aligned(norms + call("logical_not", {norms}), b);
    };
    if (b.dy.dtype() == x.dtype()) return {dy * (x / nonzero(b.output()))};
    // Neither dtype is sure to hold the norm.
    const Array wide = astype(x, DType::float64);
    const Array norms = call(Norm{{axis, keepdims}}, {wide});
    return {dy * astype(wide / nonzero(norms), dy.dtype())};
  }
};

struct Moments : Reduction {
  static void declare(Schema<Moments>& op) {
    op.name("moments").doc("The mean and the variance over axes, computed in float64.");
    op.storage_dtypes(StorageDTypes::widened);
    op.input("data", "The input array.").kept().keeps_output().composed_gradient();
    op.param("axes", &Moments::axis, "The axes to reduce; by default all of them.");
    op.param("keepdims", &Moments::keepdims, "Keep each reduced axis, with extent 1.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(const Spec& data) const {
    require_dtype(Types::numbers, data.dtype, "data");
    return SpecList(2, result(Promotion::real, data));
  }
  ArrayList compute(Device&, const SpecList& specs, Arrays in) const {
    const Array& data = in[0];
    const Shape kept = kept_shape(data.shape());
    const index_t count = terms(data.shape());
    const auto averaged = [count](const Array& total) {
      return call("broadcast_div", {total, number_like(total, count)}, total);
    };
    const Array mean = averaged(real_sums(data, kept));
    const Array squares = wide_sums(data, kept, [&](const Pass& pass) {
      with_type_among<Types::numbers>(data.dtype(),
                                      [&]<class T>() { add_deviations<T, false>(pass, mean); });
    });
    const Spec& spec = specs[0];
    return {astype(mean, spec.dtype).reshaped(spec.shape),
            astype(averaged(squares), spec.dtype).reshaped(spec.shape)};
  }
  Gradients gradient(const Backward& b) const {
    const Array x = b.input(0);
    const auto share = [&](const Array& dy) {
      return astype(astype(aligned(dy, b), DType::float64) / terms(x.shape()), dy.dtype());
    };
    // The mean was rounded, which leaves the deviations a small mean of their own.
    const Array rough = x - aligned(b.output(0), b);
    const Array room = is_recording() ? Array() : rough;
    const Array deviations =
        call("broadcast_sub", {rough, share(sum_to(rough, kept_shape(x.shape())))}, room);
    const Array spread = call("broadcast_mul", {2 * share(b.dys[1]), deviations}, room);
    return {call("broadcast_add", {share(b.dys[0]), spread}, room)};
  }
};

}  // namespace

WIDEND_REGISTER(Norm, Moments);

Array euclidean_norm(const Array& array) {
  return call(Norm{{}, 2, DType::float64}, {array.detached()});
}

}  // namespace widend
