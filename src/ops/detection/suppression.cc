// Ranks are settled a block at a time. All of a block's boxes are compared at once with those kept
// before it, which is nearly all the work; then one thread for each sample goes through the rest.
#include "ops/detection/suppression.h"

namespace widend {
namespace {

constexpr index_t kRanksInBlock = 128;

// How many of each sample's ranks are not left out.
template <class Real>
struct CountRanked {
  const Real* scores;
  const index_t* order;
  index_t *out, boxes, considered;

  WIDEND_INLINE void operator()(index_t sample) const {
    index_t low = 0, high = considered;
    while (low < high) {
      const index_t middle = low + (high - low) / 2;
      if (scores[sample * boxes + order[sample * considered + middle]] > kLeftOut<Real>) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    out[sample] = low;
  }
};

template <class Real>
struct RankBlock {
  const Candidate<Real>* candidates;
  const index_t *order, *ranked;
  Real* fields;  // Of the kept boxes, as (samples, kCandidateFields, most_kept).
  index_t *kept, *counts;
  std::uint8_t* covered;  // As (samples, length).
  index_t boxes, considered, most_kept, length;
  Real threshold, margin;
  index_t first = 0;

  WIDEND_INLINE bool is_open(index_t sample, index_t rank) const {
    return rank < ranked[sample] && counts[sample] < most_kept;
  }
  WIDEND_INLINE Candidate<Real> at(index_t sample, index_t rank) const {
    return candidates[sample * boxes + order[sample * considered + rank]];
  }
  // By one of the kept boxes from number `from` on.
  WIDEND_INLINE bool is_covered(index_t sample, const Candidate<Real>& own, index_t from) const {
    const index_t n = most_kept, count = counts[sample];
    const Real* f = fields + sample * kCandidateFields * n;
    for (; from < count; from += kRanksInBlock) {
      int hits = 0;
      for (index_t k = from, end = min(count, from + kRanksInBlock); k < end; ++k) {
        const Box<Real> other{f[k], f[n + k], f[2 * n + k], f[3 * n + k], f[4 * n + k]};
        hits |= (iou(other, own.box, margin) > threshold) & (f[5 * n + k] == own.id);
      }
      if (hits) return true;
    }
    return false;
  }
};

template <class Real>
struct CompareWithKept : RankBlock<Real> {
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = i / this->length, rank = this->first + i % this->length;
    this->covered[i] =
        !this->is_open(sample, rank) || this->is_covered(sample, this->at(sample, rank), 0);
  }
};

template <class Real>
struct SettleBlock : RankBlock<Real> {
  WIDEND_INLINE void operator()(index_t sample) const {
    const RankBlock<Real>& block = *this;
    const index_t before = block.counts[sample], n = block.most_kept;
    for (index_t i = 0; i < block.length && block.is_open(sample, block.first + i); ++i) {
      if (block.covered[sample * block.length + i]) continue;
      const Candidate<Real> own = block.at(sample, block.first + i);
      if (block.is_covered(sample, own, before)) continue;
      const index_t k = block.counts[sample]++;
      block.kept[sample * n + k] = block.first + i;
      const Real values[] = {own.box.left,   own.box.top,  own.box.right,
                             own.box.bottom, own.box.area, own.id};
      for (index_t f = 0; f < kCandidateFields; ++f) {
        block.fields[(sample * kCandidateFields + f) * n + k] = values[f];
      }
    }
  }
};

}  // namespace

Survivors suppress(const Array& scores, const Array& candidates, const Suppression& rule) {
  Device& device = device_of(scores);
  const Context context = scores.context();
  const index_t samples = scores.shape()[0], boxes = scores.shape()[1];
  const index_t considered = min(rule.considered, boxes);
  const index_t most_kept = min(rule.most_kept, considered);
  const Survivors result{ranking(scores, considered, true),
                         new_indices({samples, most_kept}, context),
                         eager_zeros({samples}, DType::int64, context)};
  if (result.kept.size() == 0) return result;

  const index_t length = min(kRanksInBlock, considered), *order = result.order.data<index_t>();
  const Array ranked = new_indices({samples}, context);
  const Array fields = new_reals(scores, {samples, kCandidateFields, most_kept});
  const Array covered = Array::uninitialized({samples, length}, DType::uint8, context);
  with_real(scores.dtype(), [&]<class Real>() {
    for_each_scalar(device, samples,
                    CountRanked<Real>{scores.data<Real>(), order, ranked.writable<index_t>(), boxes,
                                      considered});
    const auto threshold = Real(rule.threshold);
    RankBlock<Real> block{candidates.data<Candidate<Real>>(),
                          order,
                          ranked.data<index_t>(),
                          fields.writable<Real>(),
                          result.kept.writable<index_t>(),
                          result.counts.writable<index_t>(),
                          covered.writable<std::uint8_t>(),
                          boxes,
                          considered,
                          most_kept,
                          length,
                          rule.inclusive ? std::nextafter(threshold, kLeftOut<Real>) : threshold,
                          Real(rule.margin)};
    const index_t longest = value_range(ranked).second.as<index_t>();
    for (; block.first < longest; block.first += length) {
      for_each(device, samples * length, CompareWithKept<Real>{block},
               16 + 4 * min(block.first, most_kept));
      for_each_scalar(device, samples, SettleBlock<Real>{block}, 16 * length * length);
      allow_interrupt();
    }
  });
  return result;
}

}  // namespace widend
