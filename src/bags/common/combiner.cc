#include "bags/common/combiner.h"

#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend::bags {
namespace {

WIDEND_INLINE bool takes_each_id(Pooling pooling) {
  return pooling == Pooling::max || pooling == Pooling::none;
}

// Where a position of the caller's is once the padding is gone.
struct Kept {
  const index_t* before;  // Null if there is no padding.

  WIDEND_INLINE index_t operator()(index_t position) const {
    return before ? before[position] : position;
  }
  WIDEND_INLINE index_t among(index_t first, index_t last) const {
    return (*this)(last) - (*this)(first);
  }
};

Kept kept_in(const Array& list) { return {list ? list.data<index_t>() : nullptr}; }

// Item i says whether the id before position i stays.
struct MarkKept {
  const CombinedFeature* features;
  index_t count;
  const index_t* ids;
  index_t* marks;

  WIDEND_INLINE void operator()(index_t i) const {
    const CombinedFeature& own =
        features[last_at_most(features, count, i - 1, &CombinedFeature::first)];
    marks[i] = i > 0 && !(own.has_padding && ids[i - 1] == own.padding);
  }
};

// Copies each kept element to its new position, or with `spreads` back from there.
template <class Bits>
struct MoveKept {
  Kept kept;
  const Bits* from;
  Bits* to;
  bool spreads;

  WIDEND_INLINE void operator()(index_t i) const {
    const bool stays = kept.among(i, i + 1) != 0;
    if (spreads) {
      to[i] = stays ? from[kept(i)] : Bits{0};
    } else if (stays) {
      to[kept(i)] = from[i];
    }
  }
};

Array moved(const Array& values, const Array& kept, index_t size, bool spreads) {
  const Array out = empty_like(values, {size});
  const auto move = [&]<class Bits>() {
    for_each_scalar(
        device_of(out), kept.size() - 1,
        MoveKept<Bits>{kept_in(kept), values.data<Bits>(), out.writable<Bits>(), spreads}, 16);
  };
  size_of(values.dtype()) == 8 ? move.template operator()<std::uint64_t>()
                               : move.template operator()<std::uint32_t>();
  return out;
}

struct FlatOffsets {
  const CombinedFeature* features;
  index_t count, samples;
  const index_t* offsets;
  Kept kept;
  index_t* out;

  // The last item is the end of the last feature's last bag.
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t f = last_at_most(features, count, i, &CombinedFeature::first_flat_bag);
    const index_t bag = i - features[f].first_flat_bag;
    out[i] = kept(takes_each_id(features[f].pooling) ? features[f].first + bag
                                                     : offsets[f * samples + bag]);
  }
};

// Some columns of one bag.
struct BagColumns {
  Pooling pooling;
  index_t first, last;   // The positions of its ids.
  index_t result, sums;  // Where the columns start in those. For `max`, in the first id's sum.
  index_t columns, width;
};

template <class Kernel>
struct EachBag {
  Kernel kernel;
  const CombinedFeature* features;
  const index_t* offsets;  // Null if each id is a row of the result.
  index_t samples, stride, run, runs;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t bag = runs == 1 ? i : i / runs, column = (i - bag * runs) * run;
    const index_t f = bag / samples, sample = bag - f * samples;
    const CombinedFeature own = features[f];
    const index_t first = offsets ? offsets[bag] : bag, last = offsets ? offsets[bag + 1] : bag + 1;
    const index_t sum = own.pooling == Pooling::max ? first - own.first : sample;
    kernel(BagColumns{own.pooling, first, last, sample * stride + own.column + column,
                      own.first_sum + sum * own.width + column, min(run, own.width - column),
                      own.width});
  }
};

template <class T>
struct CombineBag {
  Kept kept;
  const T* sums;
  T* result;
  index_t* winners;

  WIDEND_INLINE void operator()(const BagColumns& bag) const {
    if (bag.columns <= 0) return;
    T* __restrict out = result + bag.result;
    const T* __restrict in = sums + bag.sums;
    if (bag.pooling != Pooling::max) {
      const T divisor = pool_divisor<T>(bag.pooling, max(kept.among(bag.first, bag.last), 1));
      for (index_t c = 0; c < bag.columns; ++c) out[c] = in[c] / divisor;
      return;
    }
    index_t* __restrict best = winners ? winners + bag.result : nullptr;
    for (index_t c = 0; c < bag.columns; ++c) out[c] = 0;
    for (index_t c = 0; best && c < bag.columns; ++c) best[c] = kNoRow;
    for (index_t at = bag.first; at < bag.last; ++at, in += bag.width) {
      if (kept.among(at, at + 1) == 0) continue;
      const bool is_first = kept.among(bag.first, at) == 0;
      const auto wins = [&](index_t c) { return is_first | (in[c] > out[c]) | (in[c] != in[c]); };
      if (best) {
        for (index_t c = 0; c < bag.columns; ++c) best[c] = wins(c) ? at : best[c];
      }
      for (index_t c = 0; c < bag.columns; ++c) out[c] = wins(c) ? in[c] : out[c];
    }
  }
};

template <class T>
struct SplitGradient {
  Kept kept;
  const T* dy;
  const index_t* winners;
  T* sums;
  T limit;
  bool keeps_infinity;

  WIDEND_INLINE void operator()(const BagColumns& bag) const {
    if (bag.columns <= 0) return;
    const T* __restrict in = dy + bag.result;
    T* __restrict out = sums + bag.sums;
    const auto clipped = [=, most = limit, keeps = keeps_infinity](index_t c) {
      return clipped_gradient(in[c], most, keeps);
    };
    if (bag.pooling == Pooling::max) {
      const index_t* __restrict best = winners + bag.result;
      for (index_t at = bag.first; at < bag.last; ++at, out += bag.width) {
        for (index_t c = 0; c < bag.columns; ++c) {
          const T own = clipped(c);
          out[c] = best[c] == at ? own : 0;
        }
      }
    } else if (const index_t length = kept.among(bag.first, bag.last); length > 0) {
      const T divisor = pool_divisor<T>(bag.pooling, length);
      for (index_t c = 0; c < bag.columns; ++c) out[c] = clipped(c) / divisor;
    } else {
      for (index_t c = 0; c < bag.columns; ++c) out[c] = 0;
    }
  }
};

}  // namespace

bool Combiner::is_needed(const BagsConfig& config) {
  return std::ranges::any_of(config.settings, [&](const TableSettings& own) {
    return own.has_padding || own.pooling == Pooling::max || own.pooling != config.pooling;
  });
}

Batch Combiner::flatten(const BagsConfig& config, const Batch& given) {
  const auto self = std::make_shared<Combiner>();
  Device& device = device_of(given.ids);
  const bool pooled = config.pooling != Pooling::none;
  const index_t ids = given.ids.size(), count = std::ssize(given.runs);
  Batch flat{.size = given.size,
             .is_flat = true,
             .ids = given.ids,
             .weights = given.weights,
             .ids_are_checked = true,
             .combiner = self};
  std::vector<CombinedFeature> features;
  std::vector<index_t> firsts;
  index_t column = 0, bags = 0;
  for (const Run& run : given.runs) {
    const TableSettings& own = config.settings[run.table];
    const index_t width = config.tables[run.table].width;
    const index_t own_bags = takes_each_id(own.pooling) ? run.last - run.first : run.bags;
    features.push_back({own.pooling, own.has_padding, own.padding, width, pooled ? column : 0,
                        run.first, bags, self->sums_});
    flat.runs.push_back({run.table, run.first, run.last, bags, own_bags});
    firsts.push_back(run.first);
    self->sums_ = checked_add(self->sums_, checked_mul(own_bags, width));
    self->widest_ = max(self->widest_, width);
    self->has_max_ |= own.pooling == Pooling::max;
    column += width;
    bags += own_bags;
  }
  self->context_ = given.ids.context();
  self->real_ = RowFormat{config.dtype, config.quantization}.real();
  self->shape_ = pooled ? Shape{given.size, column} : Shape{ids, self->widest_};
  self->max_gradient_ = config.training.max_gradient;
  self->keeps_infinity_ = config.optimizer >= 0;
  self->features_ = pooled ? count : 1;
  self->list_ = uploaded(features, self->context_);
  if (pooled) self->offsets_ = given.offsets;
  const CombinedFeature* list = self->list_.data<CombinedFeature>();

  if (std::ranges::any_of(features, &CombinedFeature::has_padding)) {
    const Array marks = empty_like(given.ids, {ids + 1});
    for_each_scalar(device, ids + 1,
                    MarkKept{list, count, given.ids.data<index_t>(), marks.writable<index_t>()});
    self->kept_ = cumsum(marks, 0);
    firsts.push_back(ids);
    const Array old = uploaded(firsts, self->context_).reinterpreted({count + 1}, DType::int64);
    device.download(firsts.data(), rows_of(self->kept_, {old, {.extent = ids + 1}}));
    for (index_t f = 0; f < count; ++f) {
      flat.runs[f].first = firsts[f];
      flat.runs[f].last = firsts[f + 1];
    }
    flat.ids = moved(given.ids, self->kept_, firsts.back(), false);
    if (given.weights) flat.weights = moved(given.weights, self->kept_, firsts.back(), false);
  }
  flat.offsets = empty_like(given.ids, {bags + 1});
  for_each_scalar(device, bags + 1,
                  FlatOffsets{list, count, given.size, given.offsets.data<index_t>(),
                              kept_in(self->kept_), flat.offsets.writable<index_t>()});
  return flat;
}

template <class Kernel>
void Combiner::for_each_bag(const Kernel& kernel) const {
  Device& device = device_of(context_);
  const index_t run = run_length(device), runs = ceil_div(widest_, run);
  const index_t bags = features_ * shape_[0];
  if (bags == 0) return;
  for_each(device, bags * runs,
           EachBag<Kernel>{kernel, list_.data<CombinedFeature>(),
                           offsets_ ? offsets_.data<index_t>() : nullptr, shape_[0], shape_[1], run,
                           runs},
           8 * max(sums_ / (bags * runs), 8));
}

Array Combiner::combine(const Array& sums, Array* winners) const {
  const Array result = empty_like(sums, shape_);
  index_t* best = nullptr;
  if (winners && has_max_) {
    *winners = Array::uninitialized(shape_, DType::int64, context_);
    best = winners->writable<index_t>();
  }
  with_real(real_, [&]<class T>() {
    for_each_bag(CombineBag<T>{kept_in(kept_), sums.data<T>(), result.writable<T>(), best});
  });
  return result;
}

Array Combiner::gradient(const Array& dy, const Array& winners) const {
  const Array values = dy.dtype() == real_ ? dy : copy_of(dy, real_);
  const Array sums = empty_like(values, {sums_});
  with_real(real_, [&]<class T>() {
    for_each_bag(SplitGradient<T>{kept_in(kept_), values.data<T>(),
                                  winners ? winners.data<index_t>() : nullptr, sums.writable<T>(),
                                  static_cast<T>(max_gradient_), keeps_infinity_});
  });
  return sums;
}

Array Combiner::with_padding(const Array& values) const {
  return kept_ ? moved(values, kept_, kept_.size() - 1, true) : values;
}

}  // namespace widend::bags
