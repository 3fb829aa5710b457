#include "ops/detection/matching.h"

#include "ops/detection/boxes.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

struct TakeBestPairs {
  Reader scores;
  const index_t* order;
  index_t *columns, *rows, height, width, most_pairs;
  double threshold;
  bool ascending;

  WIDEND_INLINE void operator()(index_t sample) const {
    const index_t size = height * width;
    for (index_t k = 0, pairs = 0; k < size && pairs < most_pairs; ++k) {
      allow_interrupt_after(1, k);
      const index_t at = order[sample * size + k], row = quotient(at, width);
      const index_t column = at - row * width;
      const double score = scores.get(sample * size + at);
      if (ascending ? score >= threshold : score <= threshold) return;
      index_t &of_row = columns[sample * height + row], &of_column = rows[sample * width + column];
      if (score != score || of_row >= 0 || of_column >= 0) continue;
      of_row = column;
      of_column = row;
      ++pairs;
    }
  }
};

struct BipartiteMatching {
  bool is_ascend = false;
  double threshold = 0;
  index_t topk = -1;

  static void declare(Schema<BipartiteMatching>& op) {
    op.name("contrib.bipartite_matching")
        .doc(
            "Pairs rows with columns greedily, from the best score on. Returns each row's column "
            "and each column's row, or -1 for those left over. The results have the dtype of "
            "`data` "
            "if that holds every index, and else int64. The gradient is zero.");
    op.input("data", "The scores, as (..., rows, columns).");
    op.param("is_ascend", &BipartiteMatching::is_ascend, "Whether lower scores are better.");
    op.param("threshold", &BipartiteMatching::threshold, "Only scores better than this are paired.")
        .required();
    op.param("topk", &BipartiteMatching::topk, "If positive, the most pairs in each matrix.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 2);
    const Shape batch = data.shape.slice(0, data.shape.rank() - 2);
    const index_t height = data.shape[batch.rank()], width = data.shape[batch.rank() + 1];
    const DType dtype = position_dtype(std::nullopt, data.dtype, max(height, width) - 1);
    return {{batch + Shape{height}, dtype}, {batch + Shape{width}, dtype}};
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const ArrayList out = new_results(specs, in[0].context());
    const Array data = in[0].reshaped(in[0].shape().around(in[0].shape().rank() - 2));
    const index_t height = data.shape()[1], width = data.shape()[2];
    const index_t each = max(height * width, max(height, width));
    in_batches(data.shape()[0], each, [&](index_t first, index_t last) {
      const Matching found =
          match_greedily(data.rows(first, last), threshold, is_ascend, topk > 0 ? topk : INT64_MAX);
      device.convert(out[0].view(first * height, found.columns.shape()), found.columns);
      device.convert(out[1].view(first * width, found.rows.shape()), found.rows);
    });
    return out;
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

Matching match_greedily(const Array& scores, double threshold, bool ascending, index_t most_pairs) {
  const index_t samples = scores.shape()[0], height = scores.shape()[1], width = scores.shape()[2];
  const Matching result{full({samples, height}, -1, DType::int64, scores.context()),
                        full({samples, width}, -1, DType::int64, scores.context())};
  const Array order =
      ranking(scores.reshaped({samples, height * width}), height * width, !ascending);
  const TakeBestPairs job{Reader(scores),
                          order.data<index_t>(),
                          result.columns.writable<index_t>(),
                          result.rows.writable<index_t>(),
                          height,
                          width,
                          min(most_pairs, min(height, width)),
                          rounded_to(working_dtype(scores.dtype()), threshold),
                          ascending};
  for_each_scalar(device_of(scores), samples, job, 16 * height * width);
  return result;
}

WIDEND_REGISTER(BipartiteMatching);

}  // namespace widend
