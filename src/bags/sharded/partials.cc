#include "bags/sharded/partials.h"

#include "bags/cpu/kernels.h"
#include "core/threads.h"
#include "ops/common/launch.h"

namespace widend::sharded {
namespace {

index_t grain_of(const Segment& segment) { return grain_for(4 * segment.width + 64); }

// Calls visit(segment, where the partial starts among the replies, its targets). The partials of a
// segment have different targets, so threads share them. Segments go in order, which fixes the
// order of sums.
template <class Visit>
void for_each_partial(const Routing& routing, const Exchange& exchange, const Visit& visit) {
  for (const Segment& segment : exchange.segments) {
    const Route& route = routing.routes[segment.table];
    const index_t* targets = route.targets.data<index_t>();
    const index_t* firsts = route.first_target ? route.first_target.data<index_t>() : nullptr;
    parallel_for(segment.partials, grain_of(segment), [&](index_t i, index_t end) {
      for (; i < end; ++i) {
        const index_t partial = segment.first_partial + i;
        visit(segment, segment.start + i * segment.width,
              firsts ? std::span(targets + firsts[partial], targets + firsts[partial + 1])
                     : std::span(targets + partial, 1));
      }
    });
  }
}

template <class T>
T weight_at(const bags::Batch& batch, index_t position) {
  return batch.weights ? batch.weights.data<T>()[position] : 1;
}

// Sets the gradient of each row in a segment to the sum over the ids that name it.
template <class T>
void sum_row_gradients(T* out, const Routing& routing, const Segment& segment, const Array& dy) {
  const Route& route = routing.routes[segment.table];
  const index_t* firsts = route.first_target.data<index_t>() + segment.first_partial;
  const T* weights = routing.batch.weights ? routing.batch.weights.data<T>() : nullptr;
  parallel_for(segment.partials, grain_of(segment), [&](index_t first, index_t last) {
    const index_t count = firsts[last] - firsts[first], stride = dy.shape()[1];
    const index_t* targets = route.targets.data<index_t>() + firsts[first];
    std::vector<index_t> starts(last - first + 1), sources(count);
    std::vector<T> scales(weights ? count : 0);
    for (index_t i = first; i <= last; ++i) starts[i - first] = firsts[i] - firsts[first];
    for (index_t i = 0; i < count; ++i) sources[i] = targets[i] * stride;
    for (index_t i = 0; weights && i < count; ++i) scales[i] = weights[targets[i]];
    cpu::bag_kernels().sum_gradients(out + segment.start + first * segment.width, dy.dtype(),
                                     {.starts = starts.data(),
                                      .segments = last - first,
                                      .sources = sources.data(),
                                      .scales = weights ? scales.data() : nullptr,
                                      .gradients = dy.data<T>() + segment.first_column},
                                     segment.width);
  });
}

}  // namespace

Routing::Routing(const Layout& layout, Communicator& communicator, bags::Batch given,
                 Partials partials, const PartitionLimits& limits)
    : batch(std::move(given)),
      partials(partials),
      routes(routes_for(layout, batch, partials, limits)) {
  index_t own = 1;
  for (const Route& route : routes) own = max(own, route.minibatches);
  const index_t count = limits.exist() ? communicator.agree("counting minibatches", own) : 1;
  for (index_t i = 0; i < count; ++i) exchanges.emplace_back(layout, communicator, routes, i);
}

void scatter_replies(const Array& result, const Routing& routing, const Exchange& exchange,
                     const Array& replies) {
  with_real(result.dtype(), [&]<class T>() {
    T* const out = result.writable<T>();
    for_each_partial(routing, exchange, [&](const Segment& segment, index_t start, auto targets) {
      const T* __restrict reply = replies.data<T>() + start;
      const index_t width = segment.width;
      for (index_t target : targets) {
        if (routing.partials == Partials::of_bags) {
          T* __restrict bag = out + target + segment.first_column;
          for (index_t c = 0; c < width; ++c) bag[c] += reply[c];
        } else {
          T* __restrict row = out + target * result.shape()[1] + segment.first_column;
          const T weight = weight_at<T>(routing.batch, target);
          for (index_t c = 0; c < width; ++c) row[c] = weight * reply[c];
        }
      }
    });
  });
}

Array replies_gradient(const Routing& routing, const Exchange& exchange, const Array& dy) {
  const Array gradient = exchange.allocate_replies();
  with_real(dy.dtype(), [&]<class T>() {
    T* const out = gradient.writable<T>();
    if (routing.partials == Partials::of_rows) {
      for (const Segment& segment : exchange.segments) sum_row_gradients(out, routing, segment, dy);
      return;
    }
    for_each_partial(routing, exchange, [&](const Segment& segment, index_t start, auto targets) {
      std::copy_n(dy.data<T>() + segment.first_column + targets[0], segment.width, out + start);
    });
  });
  return gradient;
}

void divide_bags(const Array& pooled, const Layout& layout, const bags::Batch& batch) {
  const std::vector<index_t>& columns = layout.columns;
  with_real(pooled.dtype(), [&]<class T>() {
    T* const values = pooled.writable<T>();
    parallel_for(batch.size, grain_for(4 * columns.back()), [&](index_t sample, index_t end) {
      for (; sample < end; ++sample) {
        T* const row = values + sample * columns.back();
        for (index_t f = 0; f < std::ssize(batch.runs); ++f) {
          const index_t* bounds = batch.offsets.data<index_t>() + f * batch.size + sample;
          const T divisor = pool_divisor<T>(layout.config.pooling, max(bounds[1] - bounds[0], 1));
          for (index_t c = columns[f], last = columns[f + 1]; c < last; ++c) row[c] /= divisor;
        }
      }
    });
  });
}

void add_products(const Array& sums, const Layout& layout, const Routing& routing,
                  const Exchange& exchange, const Array& replies, const Array& dy) {
  const bags::Batch& batch = routing.batch;
  const std::vector<BagPositions> positions = bag_positions(layout, batch);
  const auto bag_start = [&](index_t position) {
    if (layout.config.pooling == Pooling::none && !batch.is_flat) return position * dy.shape()[1];
    const index_t bag = last_at_most(batch.offsets.data<index_t>(), batch.offsets.size(), position);
    const index_t f =
        last_at_most(batch.runs.data(), std::ssize(batch.runs), bag, &bags::Run::first_bag);
    return positions[f].start + (bag - batch.runs[f].first_bag) * positions[f].stride;
  };
  double* const totals = sums.writable<double>();
  with_real(dy.dtype(), [&]<class T>() {
    for_each_partial(routing, exchange, [&](const Segment& segment, index_t start, auto targets) {
      const T* row = replies.data<T>() + start;
      for (index_t position : targets) {
        const T* gradient = dy.data<T>() + bag_start(position) + segment.first_column;
        double total = 0;
        for (index_t c = 0; c < segment.width; ++c) total += double{row[c]} * gradient[c];
        totals[position] += total;
      }
    });
  });
}

}  // namespace widend::sharded
