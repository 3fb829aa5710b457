// Between the owners' partial sums and a batch's result. Arrays are on the CPU, in the real dtype.
#pragma once

#include "bags/sharded/exchange.h"

namespace widend::sharded {

// A batch whose ids have gone to their owners.
struct Routing {
  // All processes make one together.
  Routing(const Layout& layout, Communicator& communicator, bags::Batch batch, Partials partials,
          const PartitionLimits& limits);

  const bags::Batch batch;
  const Partials partials;
  const std::vector<Route> routes;
  std::vector<Exchange> exchanges;  // One for each minibatch.
};

// Adds each reply to its bag, or writes it, weighted, to the row of each id that names it.
void scatter_replies(const Array& result, const Routing& routing, const Exchange& exchange,
                     const Array& replies);

// The gradient of the replies, from that of the result.
Array replies_gradient(const Routing& routing, const Exchange& exchange, const Array& dy);

// Divides each pooled bag as `mean` and `sqrtn` do.
void divide_bags(const Array& pooled, const Layout& layout, const bags::Batch& batch);

// Adds to each id's sum the product of its row with its bag's gradient. The replies are rows.
void add_products(const Array& sums, const Layout& layout, const Routing& routing,
                  const Exchange& exchange, const Array& replies, const Array& dy);

}  // namespace widend::sharded
