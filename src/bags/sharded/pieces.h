// Between the owners' pieces and a batch's result. Arrays are on the CPU, in the real dtype.
#pragma once

#include "bags/sharded/exchange.h"

namespace widend::sharded {

// A batch whose ids have gone to their owners.
struct Routed {
  // All processes make one together.
  Routed(const Layout& layout, Communicator& communicator, bags::Batch batch, Pieces pieces,
         const PartitionLimits& limits);

  const bags::Batch batch;
  const Pieces pieces;
  const std::vector<Route> routes;
  std::vector<Errand> errands;  // One for each minibatch.
};

// Adds each reply to its bag, or writes it, weighted, to the row of each id that names it.
void place_replies(const Array& result, const Routed& routed, const Errand& errand,
                   const Array& replies);

// The gradient of the replies, from that of the result.
Array replies_gradient(const Routed& routed, const Errand& errand, const Array& dy);

// Divides each pooled bag as `mean` and `sqrtn` do.
void divide_bags(const Array& pooled, const Layout& layout, const bags::Batch& batch);

// Adds to each id's sum the product of its row with its bag's gradient. The replies are rows.
void add_products(const Array& sums, const Layout& layout, const Routed& routed,
                  const Errand& errand, const Array& replies, const Array& dy);

}  // namespace widend::sharded
