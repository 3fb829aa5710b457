#include "bags/uses.h"

#include <cmath>

#include "core/transfer.h"
#include "ops/launch.h"

namespace widend::bags {
namespace {

// Item i is a run of columns of one bag.
template <class Stored>
struct CopyGradient {
  using T = Compute<Stored>;

  T* to;
  const Stored* from;
  index_t stride, width, run, runs;
  const index_t* bounds;  // Null if there is nothing to divide by.
  Pooling pooling;
  T limit;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t bag = runs == 1 ? i : i / runs, first = (i - bag * runs) * run;
    const index_t count = lesser(run, width - first);
    const Stored* __restrict in = from + bag * stride + first;
    T* __restrict out = to + bag * width + first;
    const auto clipped = [&](index_t c) {
      const T x = cast<T>(in[c]), raised = x < -limit ? -limit : x;
      return raised > limit ? limit : raised;
    };
    const index_t length = bounds ? bounds[bag + 1] - bounds[bag] : 1;
    if (length == 1) {
      for (index_t c = 0; c < count; ++c) out[c] = clipped(c);
    } else if (length > 1) {
      const T divisor = pool_divisor<T>(pooling, length);
      for (index_t c = 0; c < count; ++c) out[c] = clipped(c) / divisor;
    }
  }
};

// Item i is a run of a feature's ids.
struct WriteSources {
  index_t* sources;
  const index_t* bounds;  // Null if each id is a bag.
  index_t bags, count, run;
  BagGradients::Place place;

  WIDEND_INLINE void operator()(index_t i) const {
    index_t at = i * run;
    const index_t end = lesser(count, at + run);
    if (!bounds) {
      for (; at < end; ++at) sources[at] = place.start + at * place.stride;
      return;
    }
    const index_t first = bounds[0];
    for (index_t bag = last_at_most(bounds, bags, first + at); at < end; ++bag) {
      const index_t source = place.start + bag * place.stride;
      for (const index_t stop = lesser(end, bounds[bag + 1] - first); at < stop; ++at) {
        sources[at] = source;
      }
    }
  }
};

// How many neighbouring elements one item of a loop takes: on a GPU, threads should be neighbours.
index_t run_for(const Device& device) { return device.type == DeviceType::gpu ? 1 : 1024; }

const index_t* bounds_of(const Batch& batch, index_t feature) {
  return batch.offsets.data<index_t>() + feature * batch.size;
}

// Whether kernels can read the gradient as it came. If a bag is read many times, it pays to copy it
// anyway: in the result, one feature's bags lie at a stride that uses few of a cache's sets.
bool is_ready(const Model& model, const Taught& call) {
  const BagsConfig& config = model.config;
  const bool reused = call.batch->ids.size() > 4 * call.batch->size * model.features();
  const auto overwritten = [&](const Table& table) {
    if (table.growing) return false;
    return call.dy.overlaps(table.part(TablePart::weights));
  };
  return !is_half(call.dy.dtype()) && std::isinf(config.training.max_gradient) &&
         (config.pooling == Pooling::none || (config.pooling == Pooling::sum && !reused)) &&
         std::ranges::none_of(model.tables, overwritten);
}

}  // namespace

BagGradients::BagGradients(const Model& model, std::span<const Taught> calls) {
  const Pooling pooling = model.config.pooling;
  const bool pooled = pooling != Pooling::none,
             ready = calls.size() == 1 && is_ready(model, calls[0]);
  index_t total = 0;
  for (const Taught& call : calls) total += call.dy.size();
  values = ready ? calls[0].dy
                 : Array::uninitialized({total}, model.format().real(), model.config.context);
  Device& device = model.device();
  const index_t run = run_for(device);
  index_t next = 0;
  for (const auto& [batch, dy] : calls) {
    std::vector<Place>& places = places_.emplace_back();
    for (index_t f = 0; f < model.features(); ++f) {
      const index_t width = model.table_of(f).width, runs = ceil_div(width, run);
      const index_t bags = pooled ? batch->size : batch->starts[f + 1] - batch->starts[f];
      const Place given{pooled ? model.columns[f] : batch->starts[f] * width, dy.shape()[1]};
      places.push_back(ready ? given : Place{next, width});
      if (ready || bags == 0) continue;
      const index_t* bounds = pooled && pooling != Pooling::sum ? bounds_of(*batch, f) : nullptr;
      const Array& from = dy;
      with_float(from.dtype(), [&]<class Stored>() {
        using T = Compute<Stored>;
        for_each(
            device, bags * runs,
            CopyGradient<Stored>{values.writable<T>() + next, from.data<Stored>() + given.start,
                                 given.stride, width, run, runs, bounds, pooling,
                                 static_cast<T>(model.config.training.max_gradient)},
            4 * lesser(run, width) * sizeof(T));
      });
      next += bags * width;
    }
  }
}

Uses::Uses(const Model& model, std::span<const Taught> calls, const BagGradients& gradients,
           FunctionRef<bool(index_t feature)> wanted) {
  for (index_t call = 0; call < std::ssize(calls); ++call) {
    const std::vector<index_t>& starts = calls[call].batch->starts;
    for (index_t f = 0; f < model.features(); ++f) {
      if (starts[f] == starts[f + 1] || !wanted(f)) continue;
      segments.push_back({call, f, model.config.feature_tables[f], starts[f], starts[f + 1]});
    }
  }
  std::ranges::stable_sort(segments, {}, &Segment::table);
  index_t total = 0;
  for (Segment& segment : segments) {
    const index_t count = segment.last - segment.first;
    segment.first = total;
    segment.last = total += count;
  }

  const Context context = model.config.context;
  const DType real = model.format().real();
  sources = Array::uninitialized({total}, DType::int64, context);
  if (std::ranges::any_of(calls, [](const Taught& call) { return bool(call.batch->weights); })) {
    scales = Array::uninitialized({total}, real, context);
  }
  const index_t run = run_for(model.device());
  for (const Segment& segment : segments) {
    const Batch& batch = *calls[segment.call].batch;
    const index_t count = segment.last - segment.first;
    const bool pooled = model.config.pooling != Pooling::none;
    for_each(model.device(), ceil_div(count, run),
             WriteSources{sources.writable<index_t>() + segment.first,
                          pooled ? bounds_of(batch, segment.feature) : nullptr, batch.size, count,
                          run, gradients.place(segment.call, segment.feature)},
             32 * run);
    if (!scales) continue;
    const Array own = scales.rows(segment.first, segment.last);
    batch.weights ? assign(own, cut(batch.weights, batch, segment))
                  : broadcast_into(own, scalar_array(1, real, context));
  }
}

SortedUses Uses::sorted(const Groups& groups, const BagGradients& gradients,
                        const Array& keys) const {
  return {groups.rows.data<index_t>(),
          groups.starts.data<index_t>(),
          groups.positions.data<index_t>(),
          groups.rows.size(),
          sources.data<index_t>(),
          scales ? scales.data() : nullptr,
          keys ? keys.data<index_t>() : nullptr,
          gradients.values.data()};
}

}  // namespace widend::bags
