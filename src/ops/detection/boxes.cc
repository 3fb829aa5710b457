// Overlaps of boxes, and boxes to and from regression targets.
#include "ops/detection/boxes.h"

namespace widend {
namespace {

void require_boxes(const Spec& boxes, std::string_view name) {
  require_rank(boxes, name, 1);
  require_shape(boxes, name, boxes.shape.slice(0, boxes.shape.rank() - 1) + Shape{4});
}

template <class Real>
struct PairOverlap {
  Reader lhs, rhs;
  Writer out;
  index_t columns;
  BoxFormat format;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t row = quotient(i, columns), column = i - row * columns;
    out.set(i,
            iou(Box<Real>::read(lhs, 4 * row, format), Box<Real>::read(rhs, 4 * column, format)));
  }
};

struct BoxIou {
  BoxFormat format = BoxFormat::corner;

  static void declare(Schema<BoxIou>& op) {
    op.name("contrib.box_iou")
        .doc(
            "The intersection over union of each box of `lhs` with each of `rhs`. The result has "
            "the leading axes of both. Its gradient is zero.");
    op.input("lhs", "Boxes, as (..., 4).").input("rhs", "Boxes, as (..., 4).");
    op.param("format", &BoxIou::format,
             "'corner' for (left, top, right, bottom), or 'center' for (x, y, width, height).",
             {"corner", "center"});
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    require_dtype(Types::floats, lhs.dtype, "lhs");
    require_same_dtype(lhs, "lhs", rhs, "rhs");
    require_boxes(lhs, "lhs");
    require_boxes(rhs, "rhs");
    return {at_least_one_axis(lhs.shape.slice(0, lhs.shape.rank() - 1) +
                              rhs.shape.slice(0, rhs.shape.rank() - 1)),
            lhs.dtype};
  }
  void forward(Device& device, const Array& out, const Array& lhs, const Array& rhs) const {
    with_real(out.dtype(), [&]<class Real>() {
      for_each_scalar(
          device, out.size(),
          PairOverlap<Real>{Reader(lhs), Reader(rhs), Writer(out), rhs.size() / 4, format});
    });
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct EncodeMatch {
  Reader samples, matches, anchors, refs, means, stds;
  Writer targets, masks;
  index_t anchor_count, ref_count;

  WIDEND_INLINE void operator()(index_t i) const {
    const bool positive = samples.get(i) > 0.5;
    CenteredBox<double> target{};
    if (positive) {
      const index_t ref = i / anchor_count * ref_count + matches.id(i);
      target = encoded(Box<double>::read(refs, 4 * ref).centered(),
                       Box<double>::read(anchors, 4 * i).centered());
    }
    const double entries[] = {target.x, target.y, target.width, target.height};
    for (index_t k = 0; k < 4; ++k) {
      targets.set(4 * i + k, positive ? (entries[k] - means.get(k)) / stds.get(k) : 0.0);
      masks.set(4 * i + k, positive ? 1.0 : 0.0);
    }
  }
};

struct BoxEncode {
  static void declare(Schema<BoxEncode>& op) {
    op.name("contrib.box_encode")
        .doc(
            "The regression targets that turn anchors into the boxes matched with them, and masks "
            "that are 1 for the positive anchors. Both are 0 for the others. The gradient is "
            "zero.");
    op.input("samples", "Above 0.5 for each positive anchor, as (batch, anchors).");
    op.input("matches", "Each positive anchor's row of `refs`, as (batch, anchors).");
    op.input("anchors", "The anchors' corners, as (batch, anchors, 4).");
    op.input("refs", "The true boxes' corners, as (batch, boxes, 4).");
    op.input("means", "Four numbers to subtract from the targets.");
    op.input("stds", "Four numbers to divide them by after that.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(Specs in) const {
    require_dtype(Types::floats, in[2].dtype, "anchors");
    require_rank(in[0], "samples", 2, 2);
    require_same_shape(in[0], "samples", in[1], "matches");
    require_shape(in[2], "anchors", in[0].shape + Shape{4});
    require_rank(in[3], "refs", 3, 3);
    require_shape(in[3], "refs", {in[0].shape[0], in[3].shape[1], 4});
    require_shape(in[4], "means", {4});
    require_shape(in[5], "stds", {4});
    return SpecList(2, Spec{in[2].shape, in[2].dtype});
  }
  void check_values(Arrays in) const {
    const Array samples = in[0].detached(), matches = in[1].detached();
    const index_t boxes = in[3].shape()[1];
    const Array positive = call("broadcast_greater", {samples, scalar_operand(samples, 0.5)});
    if (boxes > 0) {
      check_range(call("where", {positive, matches, zeros_like(matches, matches.shape())}), 0,
                  boxes - 1, "matches");
    } else if (device_of(positive).find_outside(positive, 0, 0)) {
      fail(ErrorKind::index, "`samples` has a positive anchor, but `refs` has no boxes");
    }
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const ArrayList out = new_results(specs, in[0].context());
    for_each_scalar(device, in[0].size(),
                    EncodeMatch{Reader(in[0]), Reader(in[1]), Reader(in[2]), Reader(in[3]),
                                Reader(in[4]), Reader(in[5]), Writer(out[0]), Writer(out[1]),
                                in[0].shape()[1], in[3].shape()[1]},
                    256);
    return out;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct DecodeParams {
  double std0 = 1, std1 = 1, std2 = 1, std3 = 1, clip = -1;
  BoxFormat format = BoxFormat::center;
};

template <class Real>
struct DecodeTarget : DecodeParams {
  Reader data, anchors;
  Writer out;
  index_t anchor_count;

  WIDEND_INLINE void operator()(index_t i) const {
    auto target = scaled(CenteredBox<Real>::read(data, 4 * i), {std0, std1, std2, std3});
    if (clip > 0 && target.width > clip) target.width = Real(clip);
    if (clip > 0 && target.height > clip) target.height = Real(clip);
    const index_t at = i % anchor_count * 4;
    const auto anchor = format == BoxFormat::center ? CenteredBox<Real>::read(anchors, at)
                                                    : Box<Real>::read(anchors, at).centered();
    Box<Real>::around(decoded(target, anchor)).write(out, 4 * i);
  }
};

struct BoxDecode : DecodeParams {
  static void declare(Schema<BoxDecode>& op) {
    op.name("contrib.box_decode")
        .doc(
            "The corners of the boxes that regression targets make of anchors. The gradient is "
            "zero.");
    op.input("data", "The targets for (x, y, width, height), as (batch, anchors, 4).");
    op.input("anchors", "The anchors, as (1, anchors, 4) or with the shape of `data`.");
    op.param("std0", &BoxDecode::std0, "The factor on the target for x.");
    op.param("std1", &BoxDecode::std1, "The factor on the target for y.");
    op.param("std2", &BoxDecode::std2, "The factor on the target for the width.");
    op.param("std3", &BoxDecode::std3, "The factor on the target for the height.");
    op.param("clip", &BoxDecode::clip,
             "If positive, the largest logarithm of the growth in width or height.");
    op.param("format", &BoxDecode::format,
             "The anchors' format: 'corner' for (left, top, right, bottom), or 'center' for (x, y, "
             "width, height).",
             {"corner", "center"});
  }
  Spec infer(const Spec& data, const Spec& anchors) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 3, 3);
    require_boxes(data, "data");
    if (anchors.shape != data.shape) require_shape(anchors, "anchors", {1, data.shape[1], 4});
    return {data.shape, data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data, const Array& anchors) const {
    with_real(out.dtype(), [&]<class Real>() {
      for_each_scalar(
          device, out.size() / 4,
          DecodeTarget<Real>{*this, Reader(data), Reader(anchors), Writer(out), anchors.size() / 4},
          256);
    });
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

WIDEND_REGISTER(BoxIou, BoxEncode, BoxDecode);

}  // namespace widend
