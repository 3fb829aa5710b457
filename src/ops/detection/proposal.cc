// Faster R-CNN's region proposals. Corners are pixels, and both belong to the box.
#include "device/transfer.h"
#include "ops/detection/suppression.h"

namespace widend {
namespace {

struct ProposalParams {
  index_t rpn_pre_nms_top_n = 6000, rpn_post_nms_top_n = 300;
  index_t rpn_min_size = 16, feature_stride = 16;
  double threshold = 0.7;
  bool output_score = false, iou_loss = false;
};

// Counts through (samples, height, width, anchors of a pixel).
template <class Real>
struct ListProposals : ProposalParams {
  static constexpr Real kLowest = std::numeric_limits<Real>::lowest();

  Reader probabilities, deltas, images;
  const CenteredBox<double>* anchors;
  Real* scores;
  Candidate<Real>* candidates;
  index_t kinds, height, width;

  WIDEND_INLINE Box<Real> predicted(const CenteredBox<Real>& anchor,
                                    const CenteredBox<Real>& delta) const {
    const CenteredBox<Real> box = iou_loss ? anchor : decoded(delta, anchor);
    const auto corners = Box<Real>::around({box.x, box.y, box.width - 1, box.height - 1});
    if (!iou_loss) return corners;
    return Box<Real>::between(corners.left + delta.x, corners.top + delta.y,
                              corners.right + delta.width, corners.bottom + delta.height);
  }
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t plane = height * width, kind = i % kinds, pixel = i / kinds % plane;
    const index_t sample = i / kinds / plane, y = pixel / width, x = pixel % width;
    const index_t first = (sample * kinds + kind) * 4 * plane + pixel;
    const auto stride = Real(feature_stride);
    const CenteredBox<double> base = anchors[kind];
    const auto image_height = Real(images.get(3 * sample));
    const auto image_width = Real(images.get(3 * sample + 1));
    const Box<Real> box =
        predicted({Real(base.x) + Real(x) * stride, Real(base.y) + Real(y) * stride,
                   Real(base.width), Real(base.height)},
                  {Real(deltas.get(first)), Real(deltas.get(first + plane)),
                   Real(deltas.get(first + 2 * plane)), Real(deltas.get(first + 3 * plane))})
            .clipped(image_width - 1, image_height - 1);

    const Real least = Real(rpn_min_size) * Real(images.get(3 * sample + 2));
    const bool is_small = box.right - box.left + 1 < least || box.bottom - box.top + 1 < least;
    const bool is_padding =
        y >= cast<index_t>(image_height / stride) || x >= cast<index_t>(image_width / stride);
    const auto score = Real(probabilities.get(((2 * sample + 1) * kinds + kind) * plane + pixel));
    scores[i] = is_small || is_padding ? -1 : score > kLowest ? score : kLowest;
    const Real growth = is_small ? least / 2 : 0;
    candidates[i] = {Box<Real>::between(box.left - growth, box.top - growth, box.right + growth,
                                        box.bottom + growth, 1),
                     0};
  }
};

template <class Real>
struct WriteProposal {
  const Real* scores;
  const Candidate<Real>* candidates;
  Ranks ranks;
  Writer rois, kept_scores;
  index_t origin, boxes, rows;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / rows, row = origin * rows + i;
    const index_t at =
        sample * boxes + ranks.kept_position(sample, i % rows % ranks.kept_count(sample));
    rois.set(5 * row, origin + sample);
    candidates[at].box.write(rois, 5 * row + 1);
    if (kept_scores) kept_scores.set(row, scores[at]);
  }
};

struct Proposing : ProposalParams {
  std::vector<double> scales{4, 8, 16, 32}, ratios{0.5, 1, 2};

  template <class Op>
  static void declare_arguments(Schema<Op>& op) {
    op.input("cls_prob",
             "The probabilities of the background for each of a pixel's anchors, and then of an "
             "object, as (batch, 2 * anchors, height, width).");
    op.input("bbox_pred", "The regression targets, as (batch, 4 * anchors, height, width).");
    op.input("im_info", "Each image's height, width and scale, as (batch, 3).");
    op.param("rpn_pre_nms_top_n", &Op::rpn_pre_nms_top_n,
             "If positive, only this many of the best boxes take part in the suppression.");
    op.param("rpn_post_nms_top_n", &Op::rpn_post_nms_top_n,
             "The number of regions for each image. If fewer are kept, they repeat.");
    op.param("threshold", &Op::threshold,
             "A box is dropped if its intersection over union with a kept one is above this.");
    op.param("rpn_min_size", &Op::rpn_min_size,
             "A box with a side under this times the image's scale is enlarged, and scores -1.");
    declare_list(op, "scales", &Op::scales, "The anchors' sizes, in strides.");
    declare_list(op, "ratios", &Op::ratios, "The anchors' ratios of height to width.");
    op.param("feature_stride", &Op::feature_stride,
             "The image's pixels for each one of the feature map, along an axis.");
    op.param("output_score", &Op::output_score, "Whether to return the regions' scores too.");
    op.param("iou_loss", &Op::iou_loss, "Whether `bbox_pred` holds moves of the corners instead.");
  }
  index_t kinds() const { return checked_mul(std::ssize(scales), std::ssize(ratios)); }

  // Those of the first pixel.
  std::vector<CenteredBox<double>> anchors() const {
    const auto side = static_cast<double>(feature_stride);
    std::vector<CenteredBox<double>> list;
    for (double given : ratios) {
      // A ratio such as 0.1 must round the sides as it does in MXNet, which keeps it in float32.
      const auto ratio = static_cast<float>(given);
      const float width =
          std::round(std::sqrt(std::floor(static_cast<float>(side * side) / ratio)));
      for (double scale : scales) {
        list.push_back(
            {(side - 1) / 2, (side - 1) / 2, width * scale, std::round(width * ratio) * scale});
      }
    }
    return list;
  }
  index_t output_count() const { return 1 + output_score; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    const PartialSpec& scores = in[0];
    in[1].fill_shape(Shape{scores.extent(0), 4 * kinds(), scores.extent(2), scores.extent(3)});
    in[2].fill_shape(Shape{scores.extent(0), 3});
  }
  SpecList infer(const Spec& cls_prob, const Spec& bbox_pred, const Spec& im_info) const {
    require_dtype(Types::floats, cls_prob.dtype, "cls_prob");
    require_rank(cls_prob, "cls_prob", 4, 4);
    require_positive_entries(scales, "scales");
    require_positive_entries(ratios, "ratios");
    require_at_least(1, feature_stride, "feature_stride");
    require_at_least(1, rpn_post_nms_top_n, "rpn_post_nms_top_n");
    const index_t samples = cls_prob.shape[0];
    const Shape map{max(cls_prob.shape[2], 1), max(cls_prob.shape[3], 1)};
    require_shape(cls_prob, "cls_prob", Shape{samples, 2 * kinds()} + map);
    require_shape(bbox_pred, "bbox_pred", Shape{samples, 4 * kinds()} + map);
    require_shape(im_info, "im_info", {samples, 3});
    require_countable(cls_prob, "cls_prob", samples, "images");
    const index_t rows = checked_mul(samples, rpn_post_nms_top_n);
    SpecList specs{{{rows, 5}, cls_prob.dtype}};
    if (output_score) specs.push_back({{rows, 1}, cls_prob.dtype});
    return specs;
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const ArrayList out = new_results(specs, in[0].context());
    const Shape& shape = in[0].shape();
    const Array bases = uploaded(anchors(), in[0].context());
    const index_t boxes = checked_mul(shape.slice(2).size(), kinds());
    const Suppression rule{.threshold = threshold,
                           .considered = rpn_pre_nms_top_n > 0 ? rpn_pre_nms_top_n : boxes,
                           .most_kept = rpn_post_nms_top_n,
                           .margin = 1};
    in_batches(shape[0], checked_mul(boxes, 4), [&](index_t first, index_t last) {
      const Array scores = new_reals(in[0], {last - first, boxes});
      const Array candidates = new_reals(in[0], {scores.size(), kCandidateFields});
      const auto part = [&](index_t i) { return Reader(in[i].rows(first, last)); };
      with_real(scores.dtype(), [&]<class Real>() {
        const ListProposals<Real> list{*this,
                                       part(0),
                                       part(1),
                                       part(2),
                                       bases.data<CenteredBox<double>>(),
                                       scores.writable<Real>(),
                                       candidates.writable<Candidate<Real>>(),
                                       kinds(),
                                       shape[2],
                                       shape[3]};
        for_each_scalar(device, scores.size(), list, 256);
        const Survivors kept = suppress(scores, candidates, rule);
        for_each_scalar(
            device, (last - first) * rule.most_kept,
            WriteProposal<Real>{list.scores, list.candidates, kept.ranks(), Writer(out[0]),
                                output_score ? Writer(out[1]) : Writer(), first, boxes,
                                rule.most_kept});
      });
    });
    return out;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct Proposal : Proposing {
  static void declare(Schema<Proposal>& op) {
    declare_arguments(op.name("contrib.Proposal")
                          .doc("Turns the predictions of a region proposal network into rows of "
                               "(batch index, left, top, "
                               "right, bottom), by falling score and after non-maximum "
                               "suppression. Equal scores keep "
                               "their order. The gradient is zero."));
  }
};

struct MultiProposal : Proposing {
  static void declare(Schema<MultiProposal>& op) {
    declare_arguments(
        op.name("contrib.MultiProposal")
            .doc("The same as `Proposal`: each image's regions follow those of the one before."));
  }
};

}  // namespace

WIDEND_REGISTER(Proposal, MultiProposal);

}  // namespace widend
