// Probability densities, computed in float64. They are 0 outside a distribution's support.
#include "ops/checks.h"
#include "ops/distributions.h"
#include "ops/launch.h"
#include "ops/matrices.h"

namespace widend {
namespace {

using namespace distributions;

constexpr const char* kIsLogDoc = "Give the logarithm of the density.";

// The density at each sample; or, with `dy`, the sums of runs of terms of one input's gradient.
template <class Distribution>
struct Evaluate {
  Writer out;
  Reader samples, a, b, dy;
  index_t each, input, run;  // `each` samples share their parameters, and no run spans two sets.
  bool is_log;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t runs = run == 1 ? each : ceil_div(each, run), set = i / runs;
    const double first = a.get(set), second = b.get(set);
    if (!dy) {
      const double log = Distribution::log_density(samples.get(i), first, second);
      return out.set(i, is_log ? log : log == kNever ? 0 : std::exp(log));
    }
    const index_t start = set * each + (i - set * runs) * run;
    double total = 0;
    for (index_t at = start; at < lesser(start + run, (set + 1) * each); ++at) {
      const double x = samples.get(at), log = Distribution::log_density(x, first, second);
      if (log == kNever) continue;
      const Slopes slopes = Distribution::slopes(x, first, second);
      const double slope = input == 0 ? slopes.x : input == 1 ? slopes.a : slopes.b;
      total += dy.get(at) * slope * (is_log ? 1 : std::exp(log));
    }
    out.set(i, total);
  }
};

template <class Distribution>
struct Density {
  bool is_log = false;

  static void declare(Schema<Density>& op) {
    op.name(cat("random_pdf_", Distribution::kName).c_str());
    op.doc(cat("The density of the ", Distribution::kTitle, " distribution.").c_str());
    op.input("sample", "The points. Their shape begins with that of the parameters.").kept();
    for (const Parameter& p : Distribution::kParameters) op.input(p.name, p.doc).kept();
    op.param("is_log", &Density::is_log, kIsLogDoc);
  }
  Spec infer(Arrays in) const {
    require_dtype(Types::floats, in[0].dtype(), "sample");
    const Shape &shape = in[0].shape(), &given = in[1].shape();
    for (std::size_t i = 1; i < in.size(); ++i) {
      const char* name = Distribution::kParameters[i - 1].name;
      require_same_dtype(in[0], "sample", in[i], name);
      if (in[i].shape() != shape.slice(0, lesser(given.rank(), shape.rank()))) {
        fail(ErrorKind::value, "`", name, "` has shape ", in[i].shape(),
             ", but the parameters must share the first axes of the samples' ", shape);
      }
    }
    return in[0].spec();
  }
  void evaluate(const Array& out, Arrays in, Reader dy, index_t input, index_t run) const {
    if (out.size() == 0) return;
    const index_t each = in[0].size() / in[1].size();
    const Evaluate<Distribution> job{
        Writer(out), Reader(in[0]), Reader(in[1]), Reader(in.back()), dy, each, input, run, is_log};
    for_each_scalar(device_of(out), out.size(), job, 128 * run);
  }
  void forward(Device&, const Array& out, Arrays in) const { evaluate(out, in, {}, 0, 1); }
  Gradients gradient(const Backward& b) const {
    ArrayList in;
    for (index_t i = 0; i < b.inputs(); ++i) in.push_back(b.input(i));
    Gradients gradients(in.size());
    for (index_t i = 0; i < b.inputs(); ++i) {
      if (!b.wants(i) || b.dy.size() == 0) continue;
      const index_t terms = b.dy.size() / in[i].size(), run = lesser(terms, 256);
      const Array sums =
          Array::uninitialized({in[i].size(), ceil_div(terms, run)},
                               terms == run ? b.dy.dtype() : DType::float64, b.dy.context());
      evaluate(sums, in, Reader(b.dy), i, run);
      gradients[i] = astype(sum_to(sums, {in[i].size(), 1}), b.dy.dtype()).reshaped(in[i].shape());
    }
    return gradients;
  }
};

struct Dirichlet {
  struct Evaluate {
    Writer out;
    Reader samples, alphas;
    index_t each, length;
    bool is_log;

    WIDEND_INLINE void operator()(index_t i) const {
      double log = 0, total = 0;
      for (index_t k = 0; k < length; ++k) {
        const double alpha = alphas.get(i / each * length + k), x = samples.get(i * length + k);
        log += x < 0 ? kNever : Draws::times_log(alpha - 1, x) - math::log_gamma(alpha);
        total += alpha;
      }
      log += math::log_gamma(total);
      out.set(i, is_log ? log : std::exp(log));
    }
  };

  bool is_log = false;

  static void declare(Schema<Dirichlet>& op) {
    op.name("random_pdf_dirichlet")
        .keeps_output()
        .doc("The density of the Dirichlet distribution.");
    op.input("sample", "The points, on the last axis. The first axes are those of `alpha`.").kept();
    op.input("alpha", "The concentrations, on the last axis.").kept();
    op.param("is_log", &Dirichlet::is_log, kIsLogDoc);
  }
  Spec infer(const Array& sample, const Array& alpha) const {
    require_dtype(Types::floats, sample.dtype(), "sample");
    require_same_dtype(sample, "sample", alpha, "alpha");
    const Shape& shape = sample.shape();
    const index_t last = shape.normalize_axis(-1), batch = alpha.shape().normalize_axis(-1);
    if (shape[last] == 0 ||
        alpha.shape() != shape.slice(0, lesser(batch, last)) + shape.slice(last)) {
      fail(ErrorKind::value, "`alpha` has shape ", alpha.shape(),
           ", but must share the first axes and the last of the samples' ", shape);
    }
    return {at_least_one_axis(shape.slice(0, last)), sample.dtype()};
  }
  void forward(Device& device, const Array& out, const Array& sample, const Array& alpha) const {
    if (out.size() == 0) return;
    const index_t length = sample.size() / out.size(), each = sample.size() / alpha.size();
    for_each_scalar(device, out.size(),
                    Evaluate{Writer(out), Reader(sample), Reader(alpha), each, length, is_log},
                    128 * length);
  }
  Gradients gradient(const Backward& b) const {
    if (b.dy.size() == 0) return {};
    const index_t length = b.spec(0).shape.size() / b.dy.size();
    const index_t batch = b.spec(1).shape.size() / length, each = b.dy.size() / batch;
    const Array x = b.input(0).reshaped({batch, each, length});
    const Array alpha = b.input(1).reshaped({batch, 1, length});
    const Array dy = (is_log ? b.dy : b.dy * b.output()).reshaped({batch, each, 1});
    const Array shift =
        call("_digamma", {sum_to(alpha, {batch, 1, 1})}) - call("_digamma", {alpha});
    return {(dy * (alpha - 1) / x).reshaped(b.spec(0).shape),
            sum_to(dy * (call("log", {x}) + shift), alpha.shape()).reshaped(b.spec(1).shape)};
  }
};

}  // namespace

WIDEND_REGISTER(Density<Uniform>, Density<Normal>, Density<Exponential>, Density<Gamma>,
                Density<Poisson>, Density<NegativeBinomial>, Density<GeneralizedNegativeBinomial>,
                Dirichlet);

}  // namespace widend
