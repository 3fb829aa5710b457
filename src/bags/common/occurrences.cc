#include "bags/common/occurrences.h"

#include <bit>
#include <cmath>

#include "bags/common/combiner.h"
#include "device/transfer.h"
#include "ops/common/launch.h"

namespace widend::bags {
namespace {

// Item i is a run of columns of one row of a call's result.
template <class Stored>
struct CopyGradient {
  using T = Compute<Stored>;

  T* to;
  const Stored* from;
  const index_t* columns;  // As in Model.
  index_t features, samples, run, runs;
  const index_t* offsets;  // Null if there is nothing to divide by.
  Pooling pooling;
  T limit;
  bool keeps_infinity;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t sample = runs == 1 ? i : i / runs, stride = columns[features];
    index_t first = (i - sample * runs) * run;
    const index_t end = min(stride, first + run);
    for (index_t f = last_at_most(columns, features, first); first < end; first = columns[++f]) {
      const index_t column = columns[f], width = columns[f + 1] - column,
                    bag = f * samples + sample;
      copy(to + column * samples + sample * width + (first - column),
           from + sample * stride + first, min(end, column + width) - first,
           offsets ? offsets[bag + 1] - offsets[bag] : 1);
    }
  }

  WIDEND_INLINE void copy(T* __restrict out, const Stored* __restrict in, index_t count,
                          index_t length) const {
    const auto clipped = [=, most = limit, keeps = keeps_infinity](index_t c) {
      return clipped_gradient(cast<T>(in[c]), most, keeps);
    };
    if (length == 1) {
      for (index_t c = 0; c < count; ++c) out[c] = clipped(c);
    } else if (length > 1) {
      const T divisor = pool_divisor<T>(pooling, length);
      for (index_t c = 0; c < count; ++c) out[c] = clipped(c) / divisor;
    } else {
      for (index_t c = 0; c < count; ++c) out[c] = 0;
    }
  }
};

// An IdRange as plain data.
template <class T>
struct PlainIdRange {
  index_t first, count, first_row;
  const index_t *ids, *rows;
  const T* weights;
  const index_t* bounds;  // Null if each id is a bag.
  index_t bags;
  BagGradients::Layout layout;
};

// Item i is a run of occurrences.
template <class T>
struct ListOccurrences {
  const PlainIdRange<T>* ranges;
  index_t range_count, count, run;
  index_t *rows, *keys, *sources;
  T* scales;

  WIDEND_INLINE void operator()(index_t i) const {
    index_t at = i * run;
    const index_t end = min(count, at + run);
    for (index_t s = last_at_most(ranges, range_count, at, &PlainIdRange<T>::first); at < end;
         ++s) {
      const PlainIdRange<T> range = ranges[s];
      list(range, at - range.first, min(range.count, end - range.first));
      at = range.first + range.count;
    }
  }

  WIDEND_INLINE void list(const PlainIdRange<T>& s, index_t first, index_t last) const {
    for (index_t i = first; i < last; ++i) {
      rows[s.first + i] = s.rows[i] == kNoRow ? kNoRow : s.first_row + s.rows[i];
    }
    for (index_t i = first; keys && i < last; ++i) keys[s.first + i] = s.ids[i];
    for (index_t i = first; scales && i < last; ++i)
      scales[s.first + i] = s.weights ? s.weights[i] : 1;
    index_t* const own = sources + s.first;
    if (!s.bounds) {
      for (index_t i = first; i < last; ++i) own[i] = s.layout.start + i * s.layout.stride;
      return;
    }
    const index_t base = s.bounds[0];
    for (index_t i = first, bag = last_at_most(s.bounds, s.bags, base + i); i < last; ++bag) {
      const index_t source = s.layout.start + bag * s.layout.stride;
      for (const index_t stop = min(last, s.bounds[bag + 1] - base); i < stop; ++i) own[i] = source;
    }
  }
};

template <class T>
struct Permute {
  T* to;
  const T* from;
  const index_t* positions;

  WIDEND_INLINE void operator()(index_t i) const { to[i] = from[positions[i]]; }
};

template <class T>
Array permuted(const Array& list, const Array& positions) {
  const Array out = Array::uninitialized(list.shape(), list.dtype(), list.context());
  for_each(device_of(list), list.size(),
           Permute<T>{out.writable<T>(), list.data<T>(), positions.data<index_t>()});
  return out;
}

// How many neighbouring elements one item of a loop takes: on a GPU, threads should be neighbours.
index_t run_for(const Device& device) { return device.type == DeviceType::gpu ? 1 : 1024; }

// Whether kernels can read the gradient as it came. If a bag is read many times, it pays a CPU to
// copy it anyway: in the result, one feature's bags lie at a stride that uses few of a cache's
// sets.
bool is_ready(const Model& model, const CallGradient& call) {
  if (call.batch->is_flat) return true;
  const BagsConfig& config = model.config;
  const bool reused = config.context.type == DeviceType::cpu &&
                      call.batch->ids.size() > 4 * call.batch->size * model.features();
  const auto overwritten = [&](const auto& table) {
    return !table->keyed && call.dy.overlaps(table->part(TablePart::weights));
  };
  return !is_half(call.dy.dtype()) && std::isinf(config.training.max_gradient) &&
         (config.pooling == Pooling::none || (config.pooling == Pooling::sum && !reused)) &&
         std::ranges::none_of(model.tables, overwritten);
}

}  // namespace

BagGradients::BagGradients(const Model& model, std::span<const CallGradient> given, bool copies) {
  std::vector<CallGradient> calls(given.begin(), given.end());
  for (auto& [batch, dy] : calls) {
    if (!batch->combiner) continue;
    dy = batch->combiner->gradient(dy, batch->winners);
    copies = false;
  }
  const Pooling pooling = model.config.pooling;
  const bool pooled = pooling != Pooling::none,
             ready = !copies && calls.size() == 1 && is_ready(model, calls[0]);
  index_t total = 0;
  for (const CallGradient& call : calls) total += call.dy.size();
  values = ready ? calls[0].dy
                 : Array::uninitialized({total}, model.format().real(), model.config.context);
  index_t next = 0;
  for (const CallGradient& call : calls) {
    const Batch& batch = *call.batch;
    const Array& dy = call.dy;
    std::vector<Layout>& layouts = layouts_.emplace_back();
    if (batch.is_flat) {
      if (!ready) assign(values.view(next, dy.shape()), dy);
      for (const Run& run : batch.runs) {
        layouts.push_back({next, model.table(run.table).width});
        next += run.bags * layouts.back().stride;
      }
      continue;
    }
    const index_t samples = dy.shape()[0], stride = dy.shape()[1];
    for (index_t f = 0; f < model.features(); ++f) {
      layouts.push_back(!pooled ? Layout{next + batch.runs[f].first * stride, stride}
                        : ready ? Layout{model.columns[f], stride}
                                : Layout{next + model.columns[f] * samples,
                                         model.table(batch.runs[f].table).width});
    }
    if (ready) return;
    const Array columns =
        uploaded(pooled ? model.columns : std::vector<index_t>{0, stride}, model.config.context);
    const index_t run = run_for(model.device()), runs = ceil_div(stride, run);
    const index_t* offsets =
        pooled && pooling != Pooling::sum ? batch.offsets.data<index_t>() : nullptr;
    with_float(dy.dtype(), [&]<class Stored>() {
      using T = Compute<Stored>;
      for_each(model.device(), samples * runs,
               CopyGradient<Stored>{
                   values.writable<T>() + next, dy.data<Stored>(), columns.data<index_t>(),
                   columns.shape()[0] - 1, samples, run, runs, offsets, pooling,
                   static_cast<T>(model.config.training.max_gradient), model.config.optimizer >= 0},
               2 * min(run, stride) * sizeof(T));
    });
    next += dy.size();
  }
}

index_t BagGradients::alignment() const {
  std::uint64_t bits = reinterpret_cast<std::uintptr_t>(values.data()) | 16;
  for (const std::vector<Layout>& of_call : layouts_) {
    for (const Layout& own : of_call) bits |= (own.start | own.stride) * size_of(values.dtype());
  }
  return index_t{1} << std::countr_zero(bits);
}

std::vector<IdRange> id_ranges_of(const Model& model, std::span<const CallGradient> calls,
                                  index_t table) {
  std::vector<IdRange> ranges;
  for (index_t call = 0; call < std::ssize(calls); ++call) {
    const Batch& batch = *calls[call].batch;
    for (index_t run = 0; run < std::ssize(batch.runs); ++run) {
      const index_t own = batch.runs[run].table;
      if (batch.runs[run].first == batch.runs[run].last || (table >= 0 && own != table)) continue;
      if (table == kTrainedTables && model.table(own).settings.rate_scale == 0) continue;
      const Array ids = cut(batch.ids, batch, run);
      ranges.push_back(
          {call, run, own, 0, 0, ids, model.table(own).keyed ? cut(batch.slots, batch, run) : ids});
    }
  }
  std::ranges::stable_sort(ranges, {}, &IdRange::table);
  index_t total = 0;
  for (IdRange& range : ranges) {
    range.first = total;
    range.last = total += range.ids.size();
  }
  return ranges;
}

Occurrences::Occurrences(const Model& model, std::span<const CallGradient> calls,
                         const BagGradients& gradients, std::span<const IdRange> ranges) {
  const Context context = model.config.context;
  const DType real = model.format().real();
  const index_t count = ranges.empty() ? 0 : ranges.back().last;
  const auto list = [&](DType dtype) { return Array::uninitialized({count}, dtype, context); };
  rows = list(DType::int64);
  sources = list(DType::int64);
  if (model.has_keyed_tables()) keys = list(DType::int64);
  if (std::ranges::any_of(calls,
                          [](const CallGradient& call) { return bool(call.batch->weights); })) {
    scales = list(real);
  }
  with_real(real, [&]<class T>() {
    std::vector<PlainIdRange<T>> listed;
    for (const IdRange& s : ranges) {
      const Batch& batch = *calls[s.call].batch;
      const Run& own = batch.runs[s.run];
      const index_t* bounds = batch.offsets.data<index_t>() + own.first_bag;
      listed.push_back({s.first, s.last - s.first, s.first_row, s.ids.data<index_t>(),
                        s.rows.data<index_t>(),
                        batch.weights ? batch.weights.data<T>() + own.first : nullptr,
                        model.config.pooling == Pooling::none && !batch.is_flat ? nullptr : bounds,
                        own.bags, gradients.layout(s.call, s.run)});
    }
    const Array on_device = uploaded(listed, context);
    const index_t run = run_for(model.device());
    for_each(
        model.device(), ceil_div(count, run),
        ListOccurrences<T>{on_device.data<PlainIdRange<T>>(), std::ssize(listed), count, run,
                           rows.writable<index_t>(), keys ? keys.writable<index_t>() : nullptr,
                           sources.writable<index_t>(), scales ? scales.writable<T>() : nullptr},
        32 * run);
  });
}

SortedOccurrences Occurrences::sort(const Segments& segments, const BagGradients& gradients) {
  rows = {};
  sources = permuted<index_t>(sources, segments.positions);
  if (scales) {
    with_real(scales.dtype(), [&]<class T>() { scales = permuted<T>(scales, segments.positions); });
  }
  return {segments.rows.data<index_t>(),
          segments.starts.data<index_t>(),
          segments.positions.data<index_t>(),
          segments.rows.size(),
          sources.data<index_t>(),
          scales ? scales.data() : nullptr,
          keys ? keys.data<index_t>() : nullptr,
          gradients.values.data(),
          gradients.alignment()};
}

}  // namespace widend::bags
