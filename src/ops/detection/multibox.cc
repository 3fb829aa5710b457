// SSD's anchors and detections. Coordinates are fractions of the image's extents.
#include "device/transfer.h"
#include "ops/detection/suppression.h"

namespace widend {
namespace {

// Equal anchors tie in their overlaps but for rounding, so these round just as MXNet's do.
template <class Real>
struct PlacePrior {
  const Real* half_extents;
  Writer out;
  index_t width, kinds;
  Real step_y, step_x, offset_y, offset_x;
  bool clip;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t pixel = i / kinds;
    const Real x = (Real(pixel % width) + offset_x) * step_x;
    const Real y = (Real(pixel / width) + offset_y) * step_y;
    const Real* half = half_extents + i % kinds * 2;
    const auto box = Box<Real>::between(x - half[0], y - half[1], x + half[0], y + half[1]);
    (clip ? box.clipped(1, 1) : box).write(out, 4 * i);
  }
};

struct MultiBoxPrior {
  std::vector<double> sizes{1}, ratios{1}, steps{-1, -1}, offsets{0.5, 0.5};
  bool clip = false;

  static void declare(Schema<MultiBoxPrior>& op) {
    op.name("contrib.MultiBoxPrior")
        .doc(
            "The corners of anchors around each pixel, as (1, anchors, 4). A pixel has one for "
            "each size with the first ratio, and then one for each other ratio with the first "
            "size.");
    op.input("data",
             "A feature map, as (batch, channels, height, width). Its values are not read.");
    declare_list(op, "sizes", &MultiBoxPrior::sizes, "The sizes, as fractions of the height.");
    declare_list(op, "ratios", &MultiBoxPrior::ratios, "The ratios of width to height.");
    op.param("clip", &MultiBoxPrior::clip, "Whether to clip the corners to [0, 1].");
    declare_list(op, "steps", &MultiBoxPrior::steps,
                 "The distance between centers along y and x. Unless both are positive, it is one "
                 "pixel.");
    declare_list(op, "offsets", &MultiBoxPrior::offsets,
                 "The first center along y and x, in steps.");
  }
  index_t kinds() const { return std::ssize(sizes) + std::ssize(ratios) - 1; }

  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 4);
    require_positive_entries(sizes, "sizes");
    require_positive_entries(ratios, "ratios");
    require_entries(steps, "steps", 2);
    require_entries(offsets, "offsets", 2);
    if (steps[0] * steps[1] < 0) {
      fail(ErrorKind::value, "`steps` are ", steps[0], " and ", steps[1],
           ", but must both be positive, or neither");
    }
    return {{1, checked_mul(data.shape.slice(2, 4).size(), kinds()), 4}, data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    with_real(out.dtype(), [&]<class Real>() {
      const auto height = Real(data.shape()[2]), width = Real(data.shape()[3]);
      std::vector<Real> halves;
      for (index_t k = 0, count = std::ssize(sizes); k < kinds(); ++k) {
        const auto size = Real(sizes[k < count ? k : 0]);
        const Real stretch = std::sqrt(Real(ratios[max(k - count + 1, 0)]));
        halves.insert(halves.end(), {size * height / width * stretch / 2, size / stretch / 2});
      }
      const Array list = uploaded(halves, out.context());
      const bool given = steps[0] > 0 && steps[1] > 0;
      for_each_scalar(
          device, out.size() / 4,
          PlacePrior<Real>{list.data<Real>(), Writer(out), data.shape()[3], kinds(),
                           given ? Real(steps[0]) : 1 / height, given ? Real(steps[1]) : 1 / width,
                           Real(offsets[0]), Real(offsets[1]), clip});
    });
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct DetectionParams {
  bool clip = true, force_suppress = false;
  double threshold = 0.01, nms_threshold = 0.5;
  index_t background_id = 0, nms_topk = -1;
};

// Finds each anchor's best class and its box.
template <class Real>
struct ListDetections : DetectionParams {
  Reader probabilities, targets, anchors;
  Real *scores, *ids;
  Candidate<Real>* candidates;
  std::uint8_t* found;
  index_t classes, count;
  CenteredBox<double> variances;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / count, anchor = i % count;
    index_t id = -1;
    Real best = -1;
    for (index_t c = 0; c < classes; ++c) {
      const auto score = Real(probabilities.get((sample * classes + c) * count + anchor));
      if (c == background_id || !(score > best)) continue;
      best = score;
      id = c - (c > background_id);
    }
    found[i] = id >= 0 && best >= Real(threshold);
    scores[i] = found[i] ? best : kLeftOut<Real>;
    if (!found[i]) return;
    const auto box =
        Box<Real>::around(decoded(scaled(CenteredBox<Real>::read(targets, 4 * i), variances),
                                  Box<Real>::read(anchors, 4 * anchor).centered()));
    ids[i] = Real(id);
    candidates[i] = {
        clip ? box.clipped(1, 1) : Box<Real>::between(box.left, box.top, box.right, box.bottom),
        force_suppress ? 0 : ids[i]};
  }
};

template <class Real>
struct WriteDetection {
  const Real *scores, *ids;
  const Candidate<Real>* candidates;
  const index_t* unsorted;  // The anchors with a detection first, in their own order.
  Ranks ranks;
  Writer out;
  index_t count;
  bool suppresses;

  WIDEND_INLINE bool is_kept(index_t sample, index_t rank) const {
    return find_slot(ranks.kept + sample * ranks.most_kept, ranks.kept_count(sample), rank) >= 0;
  }
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / count, row = i % count;
    const index_t at =
        sample * count + (row < ranks.considered ? ranks.position(sample, row) : unsorted[i]);
    if (scores[at] == kLeftOut<Real>) {
      for (index_t k = 0; k < 6; ++k) out.set(6 * i + k, -1.0);
      return;
    }
    out.set(6 * i, !suppresses || is_kept(sample, row) ? ids[at] : Real(-1));
    out.set(6 * i + 1, scores[at]);
    candidates[at].box.write(out, 6 * i + 2);
  }
};

struct MultiBoxDetection : DetectionParams {
  std::vector<double> variances{0.1, 0.1, 0.2, 0.2};

  static void declare(Schema<MultiBoxDetection>& op) {
    op.name("contrib.MultiBoxDetection")
        .doc(
            "Turns SSD's predictions into rows of (class, score, left, top, right, bottom), by "
            "falling score. Classes are counted without the background. A row whose class is -1 is "
            "no detection, whatever else it holds. The gradient is zero.");
    op.input("cls_prob", "The classes' probabilities, as (batch, classes, anchors).");
    op.input("loc_pred", "The regression targets, as (batch, 4 * anchors).");
    op.input("anchor", "The anchors' corners, as (1, anchors, 4).");
    op.param("clip", &MultiBoxDetection::clip, "Whether to clip the corners to [0, 1].");
    op.param("threshold", &MultiBoxDetection::threshold, "The least score of a detection.");
    op.param("background_id", &MultiBoxDetection::background_id, "The background's class.");
    op.param("nms_threshold", &MultiBoxDetection::nms_threshold,
             "The intersection over union from which a better box suppresses another. Outside "
             "(0, 1], the rows are neither suppressed nor sorted.");
    op.param("force_suppress", &MultiBoxDetection::force_suppress,
             "Whether boxes also suppress those of other classes.");
    declare_list(op, "variances", &MultiBoxDetection::variances,
                 "The factors on the targets for x, y, width and height.");
    op.param("nms_topk", &MultiBoxDetection::nms_topk,
             "If positive, only this many of the best boxes take part in the suppression.");
  }
  Spec infer(const Spec& cls_prob, const Spec& loc_pred, const Spec& anchor) const {
    require_dtype(Types::floats, cls_prob.dtype, "cls_prob");
    require_rank(cls_prob, "cls_prob", 3, 3);
    const Shape& shape = cls_prob.shape;
    require_shape(loc_pred, "loc_pred", {shape[0], checked_mul(shape[2], 4)});
    require_shape(anchor, "anchor", {1, shape[2], 4});
    require_entries(variances, "variances", 4);
    require_countable(cls_prob, "cls_prob", shape[1] - 1, "classes");
    if (background_id < 0 || background_id >= shape[1]) {
      fail(ErrorKind::value, "`background_id` is ", background_id, ", but `cls_prob` has ",
           shape[1], " classes");
    }
    return {{shape[0], shape[2], 6}, cls_prob.dtype};
  }
  template <class Real>
  void detect(const Array& out, const Array& cls_prob, const Array& loc_pred,
              const Array& anchor) const {
    const Shape shape = out.shape().slice(0, 2);
    const Array scores = new_reals(out, shape), ids = new_reals(out, shape);
    const Array candidates = new_reals(out, {shape.size(), kCandidateFields});
    const Array found = Array::uninitialized(shape, DType::uint8, out.context());
    const ListDetections<Real> list{*this,
                                    Reader(cls_prob),
                                    Reader(loc_pred),
                                    Reader(anchor),
                                    scores.writable<Real>(),
                                    ids.writable<Real>(),
                                    candidates.writable<Candidate<Real>>(),
                                    found.writable<std::uint8_t>(),
                                    cls_prob.shape()[1],
                                    shape[1],
                                    {variances[0], variances[1], variances[2], variances[3]}};
    for_each_scalar(device_of(out), shape.size(), list, 64 + 16 * list.classes);

    const bool suppresses = nms_threshold > 0 && nms_threshold <= 1;
    const index_t considered = !suppresses ? 0 : nms_topk > 0 ? nms_topk : shape[1];
    const Survivors kept =
        suppress(scores, candidates, {nms_threshold, considered, INT64_MAX, true});
    const Array unsorted = ranking(found, considered < shape[1] ? shape[1] : 0, true);
    for_each_scalar(
        device_of(out), shape.size(),
        WriteDetection<Real>{list.scores, list.ids, list.candidates, unsorted.data<index_t>(),
                             kept.ranks(), Writer(out), shape[1], suppresses});
  }
  void forward(Device&, const Array& out, const Array& cls_prob, const Array& loc_pred,
               const Array& anchor) const {
    in_batches(out.shape()[0], 6 * out.shape()[1], [&](index_t first, index_t last) {
      with_real(out.dtype(), [&]<class Real>() {
        detect<Real>(out.rows(first, last), cls_prob.rows(first, last), loc_pred.rows(first, last),
                     anchor);
      });
    });
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

WIDEND_REGISTER(MultiBoxPrior, MultiBoxDetection);

}  // namespace widend
