// Samplers that draw each element by itself, with numbers or arrays as their parameters.
#include "ops/common/checks.h"
#include "ops/common/creation_params.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"
#include "ops/nn/for_each_position.h"
#include "ops/random/distributions.h"

namespace widend {
namespace {

using namespace distributions;

void check_value(const Parameter& parameter, double value) {
  const Domain domain = parameter.domain;
  const bool inside =
      domain == Domain::any || value > 0 || (value == 0 && domain == Domain::at_least_0);
  if (domain == Domain::rate && value > 0) return;
  if (std::isfinite(value) && inside && (domain != Domain::probability || value <= 1)) return;
  constexpr const char* kWanted[] = {"finite", "finite and at least 0", "finite and above 0",
                                     "finite and in (0, 1]", "above 0"};
  fail(ErrorKind::value, "`", parameter.name, "` must be ", kWanted[static_cast<int>(domain)],
       ", not ", value);
}

// The draws of a batch, as float64.
struct BatchDraws {
  FirstDraws batch;
  double* values;
  double numbers[2];
  Reader arrays[2];  // If given, element i takes their element i / each.
  index_t each, run;

  WIDEND_INLINE double parameter(int which, index_t set) const {
    return arrays[which] ? arrays[which].get(set) : numbers[which];
  }
};

// An item is a run of elements.
template <class Distribution>
struct DrawQuickly : BatchDraws {
  static constexpr bool kHeavy = true;

  // Rounding to the result's dtype changes normal numbers below `largest` by a smaller share.
  double epsilon, largest;

  WIDEND_INLINE void operator()(index_t item) const {
    const index_t start = item * run, count = min(run, batch.count - start);
    double a[Strip::kLongest], b[Strip::kLongest];
    for (index_t k = 0, set = quotient(batch.first + start, each); k < count; ++set) {
      const double first = parameter(0, set), second = parameter(1, set);
      for (const index_t stop = min(count, (set + 1) * each - batch.first - start); k < stop; ++k) {
        a[k] = first;
        b[k] = second;
      }
    }
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t k = 0; k < count; ++k) values[start + k] = draw(start + k, a[k], b[k]);
  }
  WIDEND_INLINE double draw(index_t at, double a, double b) const {
    QuickDraws draws(Distribution::kDrawsUniforms ? batch.uniforms[2 * at] : 0,
                     Distribution::kDrawsUniforms ? batch.uniforms[2 * at + 1] : 0,
                     Distribution::kDrawsNormals ? batch.normals[at] : 0);
    const double value = Distribution::draw(draws, a, b);
    if constexpr (!std::is_same_v<Distribution, Uniform>) return value;
    const double size = std::fabs(value), margin = size * epsilon + 0x1p-24;  // The least float16.
    const bool stays_inside = (value - margin > a) & (value + margin < b) & (size < largest);
    return stays_inside ? value : QuickDraws::kUnsettled;
  }
};

template <class Distribution>
struct DrawUnsettled : BatchDraws {
  Writer out;

  WIDEND_INLINE void operator()(index_t at) const {
    if (values[at] == values[at]) return;
    const index_t set = quotient(batch.first + at, each);
    const double a = parameter(0, set), b = parameter(1, set);
    Draws draws(batch, at);
    double value = Distribution::draw(draws, a, b);
    if constexpr (std::is_same_v<Distribution, Uniform>) {
      // Rounding must not carry a draw outside [a, b), if the dtype has any value in there.
      const auto strays = [&] {
        return a < b && !(out.rounded(value) >= a && out.rounded(value) < b);
      };
      for (int turn = 0; turn < 64 && strays(); ++turn) value = Distribution::draw(draws, a, b);
    }
    values[at] = value;
  }
};

template <class Distribution>
void draw(const Array& out, double a, double b, Arrays arrays = {}) {
  if (out.size() == 0) return;
  Device& device = device_of(out);
  const Writer writer(out);
  BatchDraws job{{}, nullptr, {a, b}, {}, out.size(), min(run_length(device), Strip::kLongest)};
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    job.arrays[i] = Reader(arrays[i]);
    job.each = out.size() / arrays[i].size();
  }
  const double epsilon = is_half(out.dtype()) ? 0x1p-7 : 0x1p-23;
  const double largest = out.dtype() == DType::float16 ? 0x1p15 : 0x1p127;
  const Array values = Array::uninitialized({first_draws_at_once(device, out.size())},
                                            DType::float64, out.context());
  job.values = values.writable<double>();
  with_first_draws(out.context(), out.size(), Distribution::kDrawsUniforms,
                   Distribution::kDrawsNormals, [&](const FirstDraws& batch) {
                     job.batch = batch;
                     for_each(device, ceil_div(batch.count, job.run),
                              DrawQuickly<Distribution>{job, epsilon, largest}, 64 * job.run);
                     for_each_scalar(device, batch.count, DrawUnsettled<Distribution>{job, writer});
                     device.convert(out.view(batch.first, {batch.count}),
                                    values.rows(0, batch.count));
                   });
}

template <class Distribution>
struct WithNumbers : CreationParams {
  static constexpr auto& kParameters = Distribution::kParameters;

  double a = 1, b = 1;

  static std::string name() { return Distribution::kName; }
  template <class Op>
  static void declare_parameters(Schema<Op>& op) {
    op.param(kParameters[0].name, &WithNumbers::a, kParameters[0].doc);
    if constexpr (kParameters.size() > 1)
      op.param(kParameters[1].name, &WithNumbers::b, kParameters[1].doc);
  }
  static void declare(Schema<WithNumbers>& op) {
    op.name(cat("random_", name()).c_str());
    op.doc(
        cat("Draws from the ", Distribution::kTitle, " distribution, float32 by default.").c_str());
    declare_parameters(op);
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const {
    for (std::size_t i = 0; i < kParameters.size(); ++i) check_value(kParameters[i], i ? b : a);
    require_dtype(Types::floats, output(out).dtype, "dtype");
    return output(out);
  }
  void forward(Device&, const Array& out) const { draw<Distribution>(out, a, b); }
};

template <class Distribution>
struct WithArrays {
  static constexpr auto& kParameters = Distribution::kParameters;

  Shape shape;
  std::optional<DType> dtype;

  static void declare(Schema<WithArrays>& op) {
    op.name(cat("sample_", Distribution::kName).c_str());
    op.doc(cat("Draws from the ", Distribution::kTitle,
               " distribution, for each element of the parameters.")
               .c_str());
    for (const Parameter& parameter : kParameters) op.input(parameter.name, parameter.doc);
    op.param("shape", &WithArrays::shape,
             "The shape of the samples drawn for each set of parameters, appended to the "
             "parameters' shape.");
    op.param("dtype", &WithArrays::dtype,
             "The result's dtype; by default that of `out`, or float32.");
  }
  Spec infer(Specs arrays, const Spec* out) const {
    for (std::size_t i = 1; i < kParameters.size(); ++i) {
      require_same_shape(arrays[0], kParameters[0].name, arrays[i], kParameters[i].name);
    }
    const Spec spec{arrays[0].shape + shape, dtype.value_or(out ? out->dtype : DType::float32)};
    require_dtype(Types::floats, spec.dtype, "dtype");
    return spec;
  }
  void check_values(Arrays arrays) const {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].size() == 0) continue;
      const auto [least, greatest] = value_range(arrays[i]);
      check_value(kParameters[i], least.template as<double>());
      check_value(kParameters[i], greatest.template as<double>());
    }
    if (std::is_same_v<Distribution, Uniform> && arrays[0].size() > 0) {
      const bool alike = arrays[0].dtype() == arrays[1].dtype();
      const DType common = alike ? arrays[0].dtype() : DType::float64;
      const Array reversed =
          call("broadcast_greater", {astype(arrays[0], common), astype(arrays[1], common)});
      if (value_range(reversed).second.as<double>() != 0) {
        fail(ErrorKind::value, "every range must have low <= high");
      }
    }
  }
  void forward(Device&, const Array& out, Arrays arrays) const {
    draw<Distribution>(out, 0, 0, arrays);
  }
  Gradients gradient(const Backward&) const { return {}; }
};

template <class... Distributions>
bool register_all_forms() {
  return register_operators<WithNumbers<Distributions>...,
                            ShapedLike<WithNumbers<Distributions>>...,
                            WithArrays<Distributions>...>();
}

// Uniform and normal draws with numbers as parameters have faster forms, in uniform_normal.cc.
[[maybe_unused]] const bool registered_forms =
    register_all_forms<Exponential, Gamma, Poisson, NegativeBinomial,
                       GeneralizedNegativeBinomial>();

}  // namespace

WIDEND_REGISTER(WithArrays<Uniform>, WithArrays<Normal>);

}  // namespace widend
