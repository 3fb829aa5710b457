// SSD's training targets.
#include "ops/detection/boxes.h"
#include "ops/detection/matching.h"

namespace widend {
namespace {

struct TargetParams {
  double overlap_threshold = 0.5, ignore_label = -1;
  double negative_mining_ratio = -1, negative_mining_thresh = 0.5;
  index_t minimum_negative_samples = 0;
};

struct Labels {
  Reader values;
  index_t rows, width;

  WIDEND_INLINE index_t at(index_t sample, index_t row) const {
    return (sample * rows + row) * width;
  }
};

struct CountObjects {
  Labels labels;
  index_t* objects;

  WIDEND_INLINE void operator()(index_t sample) const {
    index_t row = 0;
    while (row < labels.rows && labels.values.get(labels.at(sample, row)) != -1) ++row;
    objects[sample] = row;
  }
};

// What the steps below share. Those that take an anchor count them through all the samples.
template <class Real>
struct Assignment : TargetParams {
  Labels labels;
  Reader anchors;
  const index_t* objects;
  Real* overlaps;  // As (samples, anchors, rows of labels).
  index_t count;
};

template <class Real>
struct ListOverlaps {
  Assignment<Real> a;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / a.count;
    const auto anchor = Box<Real>::read(a.anchors, i % a.count * 4);
    for (index_t row = 0; row < a.labels.rows; ++row) {
      a.overlaps[i * a.labels.rows + row] =
          row < a.objects[sample]
              ? iou(anchor, Box<Real>::read(a.labels.values, a.labels.at(sample, row) + 1))
              : 0;
    }
  }
};

// Writes an anchor's targets. If negatives are mined, it is ignored for now, and gets a key that is
// lower the harder it is.
template <class Real>
struct AssignAnchor {
  static constexpr Real kNoNegative = std::numeric_limits<Real>::infinity();

  Assignment<Real> a;
  Reader logits;
  const index_t* matches;
  Real* keys;
  std::uint8_t* positive;
  Writer targets, masks, ids;
  index_t classes;
  CenteredBox<double> variances;

  WIDEND_INLINE Real background_probability(index_t sample, index_t anchor) const {
    const index_t first = sample * classes * a.count + anchor;
    auto largest = Real(logits.get(first));
    for (index_t c = 1; c < classes; ++c) {
      const auto logit = Real(logits.get(first + c * a.count));
      largest = logit > largest ? logit : largest;
    }
    Real sum = 0;
    for (index_t c = 0; c < classes; ++c) {
      sum += std::exp(Real(logits.get(first + c * a.count)) - largest);
    }
    return std::exp(Real(logits.get(first)) - largest) / sum;
  }
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / a.count, anchor = i % a.count;
    index_t nearest = -1, match = matches[i];
    Real best = -1;
    for (index_t row = 0; row < a.objects[sample]; ++row) {
      const Real overlap = a.overlaps[i * a.labels.rows + row];
      if (!(overlap > best)) continue;
      best = overlap;
      nearest = row;
    }
    if (match < 0 && a.overlap_threshold > 0 && best > Real(a.overlap_threshold)) match = nearest;

    const bool mines = a.negative_mining_ratio > 0;
    const bool is_candidate = mines && match < 0 && best < Real(a.negative_mining_thresh);
    keys[i] = is_candidate ? background_probability(sample, anchor) : kNoNegative;
    positive[i] = match >= 0;
    const Real mask = match >= 0;
    CenteredBox<Real>{mask, mask, mask, mask}.write(masks, 4 * i);
    if (match < 0) {
      CenteredBox<Real>{}.write(targets, 4 * i);
      ids.set(i, mines || a.objects[sample] == 0 ? a.ignore_label : 0.0);
      return;
    }
    const index_t label = a.labels.at(sample, match);
    const auto target = encoded(Box<Real>::read(a.labels.values, label + 1).centered(),
                                Box<Real>::read(a.anchors, 4 * anchor).centered());
    CenteredBox<double>{target.x / variances.x, target.y / variances.y,
                        target.width / variances.width, target.height / variances.height}
        .write(targets, 4 * i);
    ids.set(i, a.labels.values.get(label) + 1);
  }
};

struct MarkNegative : TargetParams {
  Reader keys;
  const index_t *order, *positives;
  Writer ids;
  index_t count;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / count, at = sample * count + order[i];
    const auto share =
        cast<index_t>(static_cast<double>(positives[sample]) * negative_mining_ratio);
    if (i % count < max(share, minimum_negative_samples) && keys.get(at) <= 1) ids.set(at, 0.0);
  }
};

struct MultiBoxTarget : TargetParams {
  std::vector<double> variances{0.1, 0.1, 0.2, 0.2};

  static void declare(Schema<MultiBoxTarget>& op) {
    op.name("contrib.MultiBoxTarget")
        .doc(
            "SSD's training targets. Each object takes its best free anchor, and each other anchor "
            "its best object if they overlap enough. Returns the regression targets and their "
            "masks, both as (batch, 4 * anchors), and each anchor's class, with 0 for the "
            "background. The anchors of an image without objects are ignored. The gradient is "
            "zero.");
    op.input("anchor", "The anchors' corners, as (1, anchors, 4).");
    op.input("label",
             "Rows that begin with (class, left, top, right, bottom), as (batch, objects, width). "
             "A class of -1 ends a sample's objects.");
    op.input("cls_pred", "The classes' logits, background first, as (batch, classes, anchors).");
    op.param("overlap_threshold", &MultiBoxTarget::overlap_threshold,
             "If positive, an anchor whose intersection over union is above this is matched.");
    op.param("ignore_label", &MultiBoxTarget::ignore_label, "The class of ignored anchors.");
    op.param("negative_mining_ratio", &MultiBoxTarget::negative_mining_ratio,
             "If positive, the background has only this many anchors for each matched one: those "
             "that `cls_pred` least takes for it. The rest are ignored.");
    op.param("negative_mining_thresh", &MultiBoxTarget::negative_mining_thresh,
             "Only anchors whose overlaps are all below this are mined.");
    op.param("minimum_negative_samples", &MultiBoxTarget::minimum_negative_samples,
             "The fewest anchors to mine in each image.");
    declare_list(op, "variances", &MultiBoxTarget::variances,
                 "The divisors of the targets for x, y, width and height.");
  }
  index_t output_count() const { return 3; }
  SpecList infer(const Spec& anchor, const Spec& label, const Spec& cls_pred) const {
    require_dtype(Types::floats, anchor.dtype, "anchor");
    require_rank(label, "label", 3, 3);
    require_rank(cls_pred, "cls_pred", 3, 3);
    const index_t samples = label.shape[0], count = cls_pred.shape[2];
    require_shape(anchor, "anchor", {1, count, 4});
    require_shape(cls_pred, "cls_pred", {samples, max(cls_pred.shape[1], 1), count});
    require_shape(label, "label", {samples, label.shape[1], max(label.shape[2], 5)});
    require_entries(variances, "variances", 4);
    require_at_least(0, minimum_negative_samples, "minimum_negative_samples");
    require_countable(anchor, "anchor", cls_pred.shape[1], "classes");
    if (negative_mining_ratio > 0 && !(negative_mining_thresh > 0)) {
      fail(ErrorKind::value, "`negative_mining_thresh` must be positive, not ",
           negative_mining_thresh);
    }
    const Spec boxes{{samples, checked_mul(count, 4)}, anchor.dtype};
    return {boxes, boxes, {{samples, count}, anchor.dtype}};
  }
  void mine_negatives(const Array& ids, const Array& keys, const Array& positive) const {
    const index_t samples = ids.shape()[0], count = ids.shape()[1];
    const Array order = ranking(keys, count, false);
    const Array positives = new_indices({samples, 1}, ids.context());
    device_of(ids).sum(positives, positive.reshaped({samples, count, 1}));
    for_each_scalar(device_of(ids), ids.size(),
                    MarkNegative{*this, Reader(keys), order.data<index_t>(),
                                 positives.data<index_t>(), Writer(ids), count});
  }
  template <class Real>
  void assign_anchors(const ArrayList& out, const Array& anchor, const Array& label,
                      const Array& cls_pred) const {
    Device& device = device_of(anchor);
    const Shape& shape = out[2].shape();
    const Labels labels{Reader(label), label.shape()[1], label.shape()[2]};
    const Array objects = new_indices({shape[0]}, anchor.context());
    for_each_scalar(device, shape[0], CountObjects{labels, objects.writable<index_t>()});

    const Array overlaps = new_reals(anchor, shape + Shape{labels.rows});
    const Assignment<Real> shared{
        *this,   labels, Reader(anchor), objects.data<index_t>(), overlaps.writable<Real>(),
        shape[1]};
    for_each_scalar(device, shape.size(), ListOverlaps<Real>{shared}, 64 * labels.rows);
    const Matching matching = match_greedily(overlaps, 1e-6, false, INT64_MAX);

    const Array keys = new_reals(anchor, shape);
    const Array positive = Array::uninitialized(shape, DType::uint8, anchor.context());
    const AssignAnchor<Real> job{shared,
                                 Reader(cls_pred),
                                 matching.columns.data<index_t>(),
                                 keys.writable<Real>(),
                                 positive.writable<std::uint8_t>(),
                                 Writer(out[0]),
                                 Writer(out[1]),
                                 Writer(out[2]),
                                 cls_pred.shape()[1],
                                 {variances[0], variances[1], variances[2], variances[3]}};
    for_each_scalar(device, shape.size(), job, 64 * (job.classes + labels.rows));
    if (negative_mining_ratio > 0) mine_negatives(out[2], keys, positive);
  }
  ArrayList compute(Device&, const SpecList& specs, Arrays in) const {
    const ArrayList out = new_results(specs, in[0].context());
    const index_t each = checked_mul(in[0].shape()[1], in[1].shape()[1] + 4);
    in_batches(in[1].shape()[0], each, [&](index_t first, index_t last) {
      const auto part = [&](const Array& array) { return array.rows(first, last); };
      with_real(in[0].dtype(), [&]<class Real>() {
        assign_anchors<Real>({part(out[0]), part(out[1]), part(out[2])}, in[0], part(in[1]),
                             part(in[2]));
      });
    });
    return out;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

WIDEND_REGISTER(MultiBoxTarget);

}  // namespace widend
