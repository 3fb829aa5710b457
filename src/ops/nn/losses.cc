// Losses, and output layers: those give a prediction, but pass back the gradient of its loss.
#include "ops/common/elementwise.h"
#include "ops/common/ids.h"
#include "ops/nn/lines.h"

namespace widend {
namespace {

// A label that is no class matches none.
struct AtLabels {
  Lines lines;
  Reader labels;

  WIDEND_INLINE index_t offset(index_t line) const {
    const index_t label = labels.id(line);
    if (label < 0 || label >= lines.steps) return kNoRow;
    return (line / lines.inner * lines.steps + label) * lines.inner + line % lines.inner;
  }
};

struct Excess {
  double target, scale;

  template <class T>
  WIDEND_INLINE T operator()(T p, T weight) const {
    return weight == 0 ? 0 : (p - T(target)) * T(scale) * weight;
  }
};

struct ExcessAtLabel : AtLabels {
  Excess excess;
  Reader p, weights;
  Writer dx;

  WIDEND_INLINE void operator()(index_t line) const {
    if (const index_t at = offset(line); at != kNoRow)
      dx.set(at, excess(p.get(at), weights.get(line)));
  }
};

// (p - targets) * scale * weights, with a weight for each line. `smoothing` of the target is spread
// over the other classes.
Array cross_entropy_gradient(const Array& p, const Array& labels, const Lines& lines,
                             const Array& weights, double scale, double smoothing = 0) {
  const Array dx = empty_like(p, p.shape());
  const Shape three{lines.outer, lines.steps, lines.inner};
  const Excess of_others{smoothing / static_cast<double>(max(lines.steps - 1, 1)), scale};
  map<Types::floats>(of_others, dx.reshaped(three), p.reshaped(three),
                     weights.reshaped({three[0], 1, three[2]}));
  for_each_scalar(
      device_of(p), lines.count(),
      ExcessAtLabel{
          {lines, Reader(labels)}, {1 - smoothing, scale}, Reader(p), Reader(weights), Writer(dx)});
  return dx;
}

// One label for each line, in any shape that has the samples first.
void check_labels(const Spec& data, const Spec& label, index_t count) {
  if (label.size() == count && label.shape.rank() > 0 &&
      (label.shape[0] == data.shape[0] || label.shape.rank() == 1))
    return;
  fail(ErrorKind::value, "`label` has shape ", label.shape, ", but `data` of shape ", data.shape,
       " needs ", count, " labels");
}

struct LossAtLabel : AtLabels {
  Reader scores;
  const double* log_sums;
  double* losses;

  WIDEND_INLINE void operator()(index_t line) const {
    losses[line] = (log_sums[2 * line] - scores.get(offset(line))) + log_sums[2 * line + 1];
  }
};

struct SoftmaxCrossEntropy {
  static void declare(Schema<SoftmaxCrossEntropy>& op) {
    op.name("softmax_cross_entropy")
        .doc("The sum over the rows of -log(softmax(row)[label]), with shape (1,).");
    op.input("data", "The logits, of shape (batch, classes).").kept();
    op.input("label", "The class index of each row of `data`.").kept();
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[1].fill_shape(Shape{in[0].extent(0)});
  }
  Spec infer(const Spec& data, const Spec& label) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 2, 2);
    require_shape(label, "label", {data.shape[0]});
    return {{1}, data.dtype};
  }
  void check_values(const Array& data, const Array& label) const {
    check_range(label, 0, data.shape()[1] - 1, "label");
  }
  void forward(Device& device, const Array& out, const Array& data, const Array& label) const {
    Array total = Array::zeros({{1}, DType::float64}, out.context());
    in_batches(label.size(), 16, [&](index_t first, index_t last) {
      const Array rows = data.rows(first, last), part = empty_like(total, {1});
      const Lines lines = Lines::along(rows.shape(), 1);
      const Array log_sums = log_sum_exp(rows, lines),
                  losses = empty_like(total, {1, last - first, 1});
      for_each_scalar(device, last - first,
                      LossAtLabel{{lines, Reader(label.rows(first, last))},
                                  Reader(rows),
                                  log_sums.data<double>(),
                                  losses.writable<double>()});
      device.sum(part, losses);
      total = total + part;
    });
    device.convert(out, total);
  }
  Gradients gradient(const Backward& b) const {
    const Array data = b.input(0), p = empty_like(data, data.shape());
    const Lines lines = Lines::along(data.shape(), 1);
    softmax_into(p, data, lines);
    return {cross_entropy_gradient(p, b.input(1), lines, broadcast_to(b.dy, {lines.count()}), 1)};
  }
};

struct Output {
  double grad_scale = 1;
  enum class Per { null, batch, valid } normalization = Per::null;

  template <class Op>
  static void declare_scale(Schema<Op>& op) {
    op.param("grad_scale", &Output::grad_scale, "The factor by which the gradient is multiplied.");
  }
  template <class Op>
  static void declare_normalization(Schema<Op>& op, const char* doc) {
    op.param("normalization", &Output::normalization, doc, {"null", "batch", "valid"});
  }
  // `valid` gives ones and zeros.
  double divisor(index_t batch, FunctionRef<Array()> valid) const {
    if (normalization != Per::valid)
      return normalization == Per::batch ? static_cast<double>(batch) : 1;
    const Array ones = valid(), count = Array::uninitialized({1}, DType::float64, ones.context());
    device_of(ones).sum(count, ones.reshaped({1, ones.size(), 1}));
    return std::max(1.0, element(count, 0).as<double>());
  }
};

struct Difference {
  double scale;
  bool of_signs = false;

  template <class T>
  WIDEND_INLINE T operator()(T y, T label) const {
    return T(scale) *
           (of_signs ? (y > label ? T(1) : T(0)) - (y < label ? T(1) : T(0)) : y - label);
  }
};

struct SoftmaxOutput : Output {
  double ignore_label = -1, smooth_alpha = 0;
  bool multi_output = false, use_ignore = false, preserve_shape = false, out_grad = false;

  static void declare(Schema<SoftmaxOutput>& op) {
    op.name("SoftmaxOutput", "Softmax").keeps_output();
    op.doc(
        "The softmax of each sample. Its gradient is that of the cross-entropy with `label`, "
        "whatever the head gradient.");
    op.input("data", "The class scores (logits), with the batch along the first axis.");
    declare_scale(
        op.input("label", "A class for each softmax, or probabilities in the shape of `data`.")
            .kept());
    op.param("ignore_label", &SoftmaxOutput::ignore_label,
             "The label value that marks samples to ignore.");
    op.param("multi_output", &SoftmaxOutput::multi_output,
             "Take a softmax along axis 1 at each position, and average their gradients.");
    op.param("use_ignore", &SoftmaxOutput::use_ignore,
             "Give no gradient where the label is `ignore_label`.");
    op.param("preserve_shape", &SoftmaxOutput::preserve_shape,
             "Take a softmax along the last axis at each position.");
    declare_normalization(op,
                          "What the gradient is divided by: nothing, the batch size, or the number "
                          "of labels other than `ignore_label`.");
    op.param("out_grad", &SoftmaxOutput::out_grad, "Multiply the gradient by the head gradient.");
    op.param("smooth_alpha", &SoftmaxOutput::smooth_alpha,
             "Label smoothing: the probability spread over the other classes. It is ignored with "
             "`multi_output`.");
  }
  Lines lines(const Shape& shape) const {
    return multi_output     ? Lines::along(shape, 1)
           : preserve_shape ? Lines::along(shape, -1)
                            : Lines::from(shape, 1);
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    if (in[0].rank() < 2 || (multi_output && in[1].rank() > 2)) return;
    const Shape& shape = *in[0].shape;
    in[1].fill_shape(multi_output && shape.rank() > 2 ? Shape{shape[0], known_size(shape.slice(2))}
                                                      : shape.slice(0, shape.rank() - 1));
  }
  Spec infer(const Spec& data, const Spec& label) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 1);
    // MXNet wants labels without the last axis even where they are too many to use.
    if (label.shape != data.shape && label.shape != data.shape.slice(0, data.shape.rank() - 1)) {
      check_labels(data, label, lines(data.shape).count());
    }
    return data;
  }
  void forward(Device&, const Array& out, const Array& data, const Array&) const {
    softmax_into(out, data, lines(data.shape()));
  }
  Array loss_gradient(const Array& p, const Array& label) const {
    if (label.shape() == p.shape())
      return mapped<Types::floats>(Difference{grad_scale}, p, astype(label, p.dtype()));
    const Lines own = lines(p.shape());
    if (label.size() != own.count()) check_labels(p.spec(), label.spec(), own.count());
    const Array classes = astype(label, DType::int64);
    const Array valid =
        astype(call("broadcast_not_equal",
                    {classes, scalar_operand(classes, ignore_label, Promotion::comparison)}),
               p.dtype());
    check_range(use_ignore ? call("where", {valid, label, call("zeros_like", {label})}) : label, 0,
                own.steps - 1, "label");
    const double scale = grad_scale / divisor(own.outer, [&] { return valid; }) /
                         static_cast<double>(normalization == Per::valid ? 1 : own.inner);
    return cross_entropy_gradient(p, label, own, use_ignore ? valid : call("ones_like", {valid}),
                                  scale, multi_output ? 0 : smooth_alpha);
  }
  Gradients gradient(const Backward& b) const {
    const Array dx = loss_gradient(b.output(), b.input(1));
    return {out_grad ? call("broadcast_mul", {dx, b.dy}, dx) : dx};
  }
};

enum Regression { kLinear, kLogistic, kAbsolute };

template <Regression kKind>
struct RegressionOutput : Output {
  static void declare(Schema<RegressionOutput>& op) {
    constexpr const char* kNames[] = {"LinearRegressionOutput", "LogisticRegressionOutput",
                                      "MAERegressionOutput"};
    op.name(kNames[kKind]).also_in_sparse().keeps_output();
    op.doc(cat(kKind == kLogistic ? "y = sigmoid(data)" : "A copy y of `data`",
               ". Whatever the head gradient, its gradient is ",
               kKind == kAbsolute ? "sign(y - label)" : "y - label",
               ", divided by the size of a sample.")
               .c_str());
    op.input("data", "The predictions, with samples along the first axis.");
    declare_scale(
        op.input("label", "The regression targets, one for each element of `data`.").kept());
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    share_shape(in[0], out[0]);
    if (in[1].shape || !in[0].has_whole_shape()) return;
    const bool is_column = in[0].rank() == 2 && in[0].extent(1) == 1;
    in[1].fill_shape(is_column ? in[0].shape->slice(0, 1) : *in[0].shape);
  }
  Spec infer(const Spec& data, const Spec& label) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 1);
    check_labels(data, label, data.size());
    return data;
  }
  void forward(Device& device, const Array& out, const Array& data, const Array&) const {
    kKind == kLogistic ? void(call("sigmoid", {data}, out)) : device.convert(out, data);
  }
  Gradients gradient(const Backward& b) const {
    const Array y = b.output();
    const Difference difference{grad_scale / static_cast<double>(y.shape().slice(1).size()),
                                kKind == kAbsolute};
    return {
        mapped<Types::floats>(difference, y, astype(b.input(1), y.dtype()).reshaped(y.shape()))};
  }
};

struct MakeLoss : Output {
  double valid_thresh = 0;

  static void declare(Schema<MakeLoss>& op) {
    op.name("MakeLoss")
        .doc(
            "Marks an array as a loss: a copy whose gradient is `grad_scale`, whatever the head "
            "gradient.");
    declare_scale(op.input("data", "The loss, of a float dtype.").kept());
    op.param("valid_thresh", &MakeLoss::valid_thresh,
             "With normalization='valid', the threshold above which an element counts.");
    declare_normalization(op,
                          "What the gradient is divided by: nothing, the batch size, or the number "
                          "of elements above `valid_thresh`.");
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    return data;
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    device.convert(out, data);
  }
  Gradients gradient(const Backward& b) const {
    const auto valid = [&] {
      return call("broadcast_greater",
                  {b.input(0), scalar_operand(b.dy, valid_thresh, Promotion::comparison)});
    };
    const Shape& shape = b.dy.shape();
    return {full(shape, grad_scale / divisor(at_least_one_axis(shape)[0], valid), b.dy.dtype(),
                 b.dy.context())};
  }
};

struct SvmOutput {
  double margin = 1, regularization_coefficient = 1;
  bool use_linear = false;

  static void declare(Schema<SvmOutput>& op) {
    op.name("SVMOutput")
        .keeps_output()
        .doc(
            "A copy of the scores. Whatever the head gradient, its gradient is that of each "
            "class's hinge loss against the rest.");
    op.input("data", "The class scores (logits), with the batch along the first axis.")
        .input("label", "Each sample's class.")
        .kept();
    op.param("margin", &SvmOutput::margin, "The margin of the hinge loss.");
    op.param("regularization_coefficient", &SvmOutput::regularization_coefficient,
             "The factor by which the gradient is multiplied.");
    op.param("use_linear", &SvmOutput::use_linear,
             "Use the plain hinge loss (L1-SVM), and not its square.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[1].fill_shape(Shape{in[0].extent(0)});
  }
  Spec infer(const Spec& data, const Spec& label) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 1);
    check_labels(data, label, data.shape[0]);
    return data;
  }
  void forward(Device& device, const Array& out, const Array& data, const Array&) const {
    device.convert(out, data);
  }
  struct Hinge;
  Gradients gradient(const Backward& b) const;
};

struct SvmOutput::Hinge : SvmOutput {
  Writer dx;
  Reader scores, labels;
  index_t classes;

  WIDEND_INLINE void operator()(index_t row, index_t column) const {
    const index_t i = row * classes + column;
    const double side = labels.id(row) == column ? 1 : -1;
    const double lack = margin - side * scores.get(i);
    const double derivatives[] = {0,
                                  -side * regularization_coefficient * (use_linear ? 1 : 2 * lack)};
    dx.set(i, derivatives[lack > 0]);  // A branch could not be predicted.
  }
};

Gradients SvmOutput::gradient(const Backward& b) const {
  const Array y = b.output(), labels = b.input(1), dx = empty_like(y, y.shape());
  const index_t classes = y.shape().slice(1).size();
  const Array ids = astype(labels, DType::int64);
  if (y.size() > 0) {
    check_range(labels, 0, classes - 1, "label");
    for_each_in_rows(device_of(y), y.shape()[0], classes,
                     Hinge{*this, Writer(dx), Reader(y), Reader(ids), classes});
  }
  return {dx};
}

}  // namespace

WIDEND_REGISTER(SoftmaxCrossEntropy, SoftmaxOutput, RegressionOutput<kLinear>,
                RegressionOutput<kLogistic>, RegressionOutput<kAbsolute>, MakeLoss, SvmOutput);

}  // namespace widend
