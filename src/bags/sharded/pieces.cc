#include "bags/sharded/pieces.h"

#include "bags/cpu/kernels.h"
#include "core/threads.h"
#include "ops/common/launch.h"

namespace widend::sharded {
namespace {

index_t grain_of(const Leg& leg) { return grain_for(4 * leg.width + 64); }

// Calls visit(leg, where the piece starts among the replies, its targets). The pieces of a leg have
// different targets, so threads share them. Legs go in order, which fixes the order of sums.
template <class Visit>
void for_each_piece(const Routed& routed, const Errand& errand, const Visit& visit) {
  for (const Leg& leg : errand.legs) {
    const Route& route = routed.routes[leg.table];
    const index_t* targets = route.targets.data<index_t>();
    const index_t* firsts = route.first_target ? route.first_target.data<index_t>() : nullptr;
    parallel_for(leg.pieces, grain_of(leg), [&](index_t i, index_t end) {
      for (; i < end; ++i) {
        const index_t piece = leg.first_piece + i;
        visit(leg, leg.start + i * leg.width,
              firsts ? std::span(targets + firsts[piece], targets + firsts[piece + 1])
                     : std::span(targets + piece, 1));
      }
    });
  }
}

template <class T>
T weight_at(const bags::Batch& batch, index_t position) {
  return batch.weights ? batch.weights.data<T>()[position] : 1;
}

// Sets the gradient of each row in a leg to the sum over the ids that name it.
template <class T>
void sum_row_gradients(T* out, const Routed& routed, const Leg& leg, const Array& dy) {
  const Route& route = routed.routes[leg.table];
  const index_t* firsts = route.first_target.data<index_t>() + leg.first_piece;
  const T* weights = routed.batch.weights ? routed.batch.weights.data<T>() : nullptr;
  parallel_for(leg.pieces, grain_of(leg), [&](index_t first, index_t last) {
    const index_t count = firsts[last] - firsts[first], stride = dy.shape()[1];
    const index_t* targets = route.targets.data<index_t>() + firsts[first];
    std::vector<index_t> starts(last - first + 1), sources(count);
    std::vector<T> scales(weights ? count : 0);
    for (index_t i = first; i <= last; ++i) starts[i - first] = firsts[i] - firsts[first];
    for (index_t i = 0; i < count; ++i) sources[i] = targets[i] * stride;
    for (index_t i = 0; weights && i < count; ++i) scales[i] = weights[targets[i]];
    cpu::bag_kernels().sum_gradients(out + leg.start + first * leg.width, dy.dtype(),
                                     {.starts = starts.data(),
                                      .groups = last - first,
                                      .sources = sources.data(),
                                      .scales = weights ? scales.data() : nullptr,
                                      .gradients = dy.data<T>() + leg.first_column},
                                     leg.width);
  });
}

}  // namespace

Routed::Routed(const Layout& layout, Communicator& communicator, bags::Batch given, Pieces pieces,
               const PartitionLimits& limits)
    : batch(std::move(given)), pieces(pieces), routes(routes_for(layout, batch, pieces, limits)) {
  index_t own = 1;
  for (const Route& route : routes) own = max(own, route.minibatches);
  const index_t count = communicator.agree("counting minibatches", own);
  for (index_t i = 0; i < count; ++i) errands.emplace_back(layout, communicator, routes, i);
}

void place_replies(const Array& result, const Routed& routed, const Errand& errand,
                   const Array& replies) {
  with_real(result.dtype(), [&]<class T>() {
    T* const out = result.writable<T>();
    for_each_piece(routed, errand, [&](const Leg& leg, index_t start, auto targets) {
      const T* __restrict reply = replies.data<T>() + start;
      const index_t width = leg.width;
      for (index_t target : targets) {
        if (routed.pieces == Pieces::of_bags) {
          T* __restrict bag = out + target + leg.first_column;
          for (index_t c = 0; c < width; ++c) bag[c] += reply[c];
        } else {
          T* __restrict row = out + target * result.shape()[1] + leg.first_column;
          const T weight = weight_at<T>(routed.batch, target);
          for (index_t c = 0; c < width; ++c) row[c] = weight * reply[c];
        }
      }
    });
  });
}

Array replies_gradient(const Routed& routed, const Errand& errand, const Array& dy) {
  const Array gradient = errand.blank();
  with_real(dy.dtype(), [&]<class T>() {
    T* const out = gradient.writable<T>();
    if (routed.pieces == Pieces::of_rows) {
      for (const Leg& leg : errand.legs) sum_row_gradients(out, routed, leg, dy);
      return;
    }
    for_each_piece(routed, errand, [&](const Leg& leg, index_t start, auto targets) {
      std::copy_n(dy.data<T>() + leg.first_column + targets[0], leg.width, out + start);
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

void add_products(const Array& sums, const Layout& layout, const Routed& routed,
                  const Errand& errand, const Array& replies, const Array& dy) {
  const bags::Batch& batch = routed.batch;
  const auto bag_start = [&](index_t position) {
    if (layout.config.pooling == Pooling::none) return position * dy.shape()[1];
    const index_t bag = last_at_most(batch.offsets.data<index_t>(), batch.offsets.size(), position);
    return bag % batch.size * dy.shape()[1] + layout.columns[bag / batch.size];
  };
  double* const totals = sums.writable<double>();
  with_real(dy.dtype(), [&]<class T>() {
    for_each_piece(routed, errand, [&](const Leg& leg, index_t start, auto targets) {
      const T* row = replies.data<T>() + start;
      for (index_t position : targets) {
        const T* gradient = dy.data<T>() + bag_start(position) + leg.first_column;
        double total = 0;
        for (index_t c = 0; c < leg.width; ++c) total += double{row[c]} * gradient[c];
        totals[position] += total;
      }
    });
  });
}

}  // namespace widend::sharded
