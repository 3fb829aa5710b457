// Non-maximum suppression of rows that hold a score and a box.
#include "ops/detection/suppression.h"

namespace widend {
namespace {

struct NmsParams {
  double overlap_thresh = 0.5, valid_thresh = 0;
  index_t topk = -1, coord_start = 2, score_index = 1, id_index = -1, background_id = -1;
  bool force_suppress = false;
  BoxFormat in_format = BoxFormat::corner, out_format = BoxFormat::corner;
};

template <class Real>
struct ListRowBoxes : NmsParams {
  Reader data;
  Real* scores;
  Candidate<Real>* candidates;
  index_t width;

  WIDEND_INLINE void operator()(index_t i) const {
    const auto score = Real(data.get(i * width + score_index));
    const Real id = id_index < 0 ? 0 : Real(data.get(i * width + id_index));
    const bool background = id_index >= 0 && to_id(id) == background_id && id == std::trunc(id);
    scores[i] = score > Real(valid_thresh) && !background ? score : kLeftOut<Real>;
    candidates[i] = {Box<Real>::read(data, i * width + coord_start, in_format),
                     force_suppress ? 0 : std::trunc(id)};
  }
};

// Copies the kept rows to the front, or their gradients back to where those were.
struct MoveKeptRows : NmsParams {
  Ranks ranks;
  Reader from;
  Writer to;
  index_t boxes, width;
  bool backward;

  // Entry k of a box in the other format, or of its gradient. It draws on two entries, which are
  // the corners or the center and the extent along one axis.
  WIDEND_INLINE double converted(index_t box, index_t k) const {
    const double a = from.get(box + k % 2), b = from.get(box + k % 2 + 2);
    const double sign = k < 2 ? -1 : 1;
    if (out_format == BoxFormat::center) {
      return backward ? a / 2 + sign * b : k < 2 ? (a + b) / 2 : b - a;
    }
    return !backward ? a + sign * b / 2 : k < 2 ? a + b : (b - a) / 2;
  }
  WIDEND_INLINE void operator()(index_t row, index_t column) const {
    const index_t sample = quotient(row, boxes), k = row - sample * boxes;
    if (k >= ranks.kept_count(sample)) {
      if (!backward) to.set(row * width + column, -1.0);
      return;
    }
    const index_t origin = sample * boxes + ranks.kept_position(sample, k);
    const index_t source = (backward ? row : origin) * width, entry = column - coord_start;
    const bool converts = in_format != out_format && entry >= 0 && entry < 4;
    to.set((backward ? origin : row) * width + column,
           converts ? converted(source + coord_start, entry) : from.get(source + column));
  }
};

struct BoxNms : NmsParams {
  static void declare(Schema<BoxNms>& op) {
    op.name("contrib.box_nms", "contrib.box_non_maximum_suppression")
        .doc(
            "Non-maximum suppression. Goes through each sample's rows by falling score, and drops "
            "those whose box overlaps one that was kept. The kept rows come first, in that order, "
            "and the rest are filled with -1. Equal scores keep their order.");
    op.input("data", "Rows with a score, a box and perhaps a class, as (..., boxes, width).")
        .kept();
    op.param("overlap_thresh", &BoxNms::overlap_thresh,
             "A box is dropped if its intersection over union with a kept one is above this.");
    op.param("valid_thresh", &BoxNms::valid_thresh, "Only scores above this take part.");
    op.param("topk", &BoxNms::topk,
             "How many of the best rows take part; all if negative. 0 returns `data` unchanged.");
    op.param("coord_start", &BoxNms::coord_start, "The first of the box's four columns.");
    op.param("score_index", &BoxNms::score_index, "The score's column.");
    op.param("id_index", &BoxNms::id_index, "The class's column, or -1 if there is none.");
    op.param("background_id", &BoxNms::background_id, "A class whose rows are all dropped.");
    op.param("force_suppress", &BoxNms::force_suppress,
             "Whether boxes also suppress those of other classes.");
    op.param("in_format", &BoxNms::in_format,
             "'corner' for (left, top, right, bottom), or 'center' for (x, y, width, height).",
             {"corner", "center"});
    op.param("out_format", &BoxNms::out_format, "The format of the result's boxes.",
             {"corner", "center"});
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 2);
    const index_t width = data.shape[data.shape.rank() - 1];
    const auto require_columns = [&](const char* name, index_t first, index_t count) {
      if (first < 0 || first > width - count) {
        fail(ErrorKind::value, "`", name, "` is ", first, ", but the rows of `data` have only ",
             width, " columns");
      }
    };
    require_columns("coord_start", coord_start, 4);
    require_columns("score_index", score_index, 1);
    if (id_index >= 0) require_columns("id_index", id_index, 1);
    return {data.shape, data.dtype};
  }
  Survivors survivors(const Array& data) const {
    const Array scores = new_reals(data, data.shape().slice(0, 2));
    const Array candidates = new_reals(data, {scores.size(), kCandidateFields});
    with_real(data.dtype(), [&]<class Real>() {
      for_each_scalar(device_of(data), scores.size(),
                      ListRowBoxes<Real>{*this, Reader(data), scores.writable<Real>(),
                                         candidates.writable<Candidate<Real>>(), data.shape()[2]});
    });
    return suppress(scores, candidates, {overlap_thresh, topk < 0 ? INT64_MAX : topk, INT64_MAX});
  }
  void move_rows(const Array& to, const Array& from, const Array& data, bool backward) const {
    const Shape shape = data.shape().around(data.shape().rank() - 2);
    in_batches(shape[0], shape[1] * shape[2], [&](index_t first, index_t last) {
      const auto part = [&](const Array& array) { return array.reshaped(shape).rows(first, last); };
      const Survivors kept = survivors(part(data));
      for_each_in_rows(device_of(to), (last - first) * shape[1], shape[2],
                       MoveKeptRows{*this, kept.ranks(), Reader(part(from)), Writer(part(to)),
                                    shape[1], shape[2], backward});
    });
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    topk == 0 ? device.convert(out, data) : move_rows(out, data, data, false);
  }
  Gradients gradient(const Backward& b) const {
    if (topk == 0) return {b.dy};
    const Array dx = zeros_like(b.dy, b.dy.shape());
    move_rows(dx, b.dy, b.input(0), true);
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(BoxNms);

}  // namespace widend
