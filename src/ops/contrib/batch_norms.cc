// Variants of BatchNorm.
#include "autograd/tape.h"
#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/configured.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

struct BatchNormVariant {
  double eps = 1e-3, momentum = 0.9;
  bool fix_gamma = true, use_global_stats = false, output_mean_var = false;
  index_t axis = 1;

  template <class Op>
  static void describe(Schema<Op>& op, const char* doc, const char* statistics) {
    op.composite().doc(doc).input("data", "The input array, of a float dtype.");
    op.input("gamma", "The scale of each channel.").input("beta", "The shift of each channel.");
    op.input("moving_mean", "The running mean of each channel.").auxiliary();
    op.input("moving_var", "The running variance of each channel.").auxiliary();
    op.param("eps", &BatchNormVariant::eps, "A small constant added to the variance.");
    op.param("momentum", &BatchNormVariant::momentum, "The decay of the running statistics.");
    op.param("fix_gamma", &BatchNormVariant::fix_gamma, "Use 1 in place of `gamma`.");
    op.param("use_global_stats", &BatchNormVariant::use_global_stats,
             "Normalise with the running statistics in training mode too.");
    op.param("output_mean_var", &BatchNormVariant::output_mean_var, statistics);
  }
  bool trains() const { return is_training() && !use_global_stats; }
  std::shared_ptr<const Operation> batch_norm(bool with_statistics) const {
    return configured("BatchNorm", {{"eps", eps},
                                    {"momentum", momentum},
                                    {"fix_gamma", fix_gamma},
                                    {"use_global_stats", use_global_stats},
                                    {"output_mean_var", with_statistics},
                                    {"axis", axis}});
  }
  index_t output_count() const { return output_mean_var ? 3 : 1; }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    batch_norm(output_mean_var)->infer_inputs(in, out);
  }
  void infer_input_dtypes(PartialSpecs in) const { batch_norm(false)->infer_input_dtypes(in); }
  SpecList infer(Specs in) const { return batch_norm(output_mean_var)->infer_many(in); }

  // BatchNorm's results, as `finish` changes them. The running statistics move only after that,
  // when nothing can be refused.
  ArrayList normalized(Arrays in, Arrays outs, bool with_statistics,
                       FunctionRef<void(ArrayList&)> finish) const {
    ArrayList inputs(in.begin(), in.end());
    for (index_t i = 3; trains() && i < 5; ++i) {
      if (in[i].is_dense()) in[i].writable();
      inputs[i] = copy_of(in[i]);
    }
    ArrayList results = invoke_many(batch_norm(with_statistics), inputs);
    finish(results);
    for (const Array& out : outs) {
      if (out.is_dense()) out.writable();
    }
    for (index_t i = 3; trains() && i < 5; ++i) assign(in[i].detached(), inputs[i]);
    return results;
  }
};

struct BatchNormV1 : BatchNormVariant {
  static constexpr const char* kStatistics = "Also return the mean and the variance.";

  static void declare(Schema<BatchNormV1>& op) {
    describe(op.name("BatchNorm_v1"), "An older form of `BatchNorm`, with the channels on axis 1.",
             kStatistics);
  }
  // BatchNorm gives 1 / sqrt(variance + eps), from which a small variance cannot be recovered.
  void append_statistics(ArrayList& results, Arrays in) const {
    Array mean, variance;
    if (trains()) {
      const Shape three = in[0].shape().around(1), kept{1, three[1], 1};
      const Array x = reshape(astype(dense_form(in[0]), DType::float64), three);
      mean = sum_to(x, kept) / (three[0] * three[2]);
      variance = sum_to(call("square", {x - mean}), kept) / (three[0] * three[2]);
    } else {
      mean = copy_of(to_dense(in[3]));
      variance = copy_of(to_dense(in[4]));
    }
    for (const Array& statistic : {mean, variance}) {
      results.push_back(reshape(astype(statistic, in[3].dtype()), in[3].shape()));
    }
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    return normalized(in, outs, false, [&](ArrayList& results) {
      if (output_mean_var) append_statistics(results, in);
    });
  }
};

struct SyncBatchNorm : BatchNormV1 {
  index_t ndev = 1;
  std::string key;

  static void declare(Schema<SyncBatchNorm>& op) {
    describe(op.name("contrib.SyncBatchNorm"),
             "`BatchNorm` on axis 1, with the statistics of the whole batch that it is given.",
             kStatistics);
    op.param("ndev", &SyncBatchNorm::ndev,
             "The number of devices that share a batch. Training refuses more than 1.");
    op.param("key", &SyncBatchNorm::key, "Ignored; accepted for compatibility with MXNet.");
  }
  SpecList infer(Specs in) const {
    require_at_least(1, ndev, "ndev");
    return BatchNormV1::infer(in);
  }
  // A call returns before the other devices' parts of the batch have been given.
  ArrayList compute(Device& device, Arrays in, Arrays outs) const {
    if (ndev > 1 && trains()) {
      fail(ErrorKind::value, "`ndev` is ", ndev,
           ", but separate calls cannot share their statistics in training; pass the whole batch "
           "with ndev=1, or use BatchNorm for each device's own statistics");
    }
    return BatchNormV1::compute(device, in, outs);
  }
};

struct BatchNormWithRelu : BatchNormVariant {
  bool cudnn_off = false;
  std::optional<double> min_calib_range, max_calib_range;

  static void declare(Schema<BatchNormWithRelu>& op) {
    constexpr const char* kIgnored = "Ignored; accepted for compatibility with MXNet.";
    describe(op.name("contrib.BatchNormWithReLU"), "`BatchNorm`, and then `relu`.",
             "Also return the mean and 1 / sqrt(variance + eps).");
    op.param("axis", &BatchNormWithRelu::axis, "The axis of the channels.");
    op.param("cudnn_off", &BatchNormWithRelu::cudnn_off, kIgnored);
    op.param("min_calib_range", &BatchNormWithRelu::min_calib_range, kIgnored);
    op.param("max_calib_range", &BatchNormWithRelu::max_calib_range, kIgnored);
  }
  ArrayList compute(Device&, Arrays in, Arrays outs) const {
    return normalized(in, outs, output_mean_var,
                      [](ArrayList& results) { results[0] = call("relu", {results[0]}); });
  }
};

}  // namespace

WIDEND_REGISTER(BatchNormV1, SyncBatchNorm, BatchNormWithRelu);

}  // namespace widend
