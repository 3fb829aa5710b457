// Gradients of embedding bags that wait for a step.
#pragma once

#include <functional>

#include "widend/bags.h"

namespace widend {

// The sum of the gradients of some calls. It takes memory for their batches, and none for the
// tables. Copies of a handle name the same gradients, and any number of threads may use them.
// Of sharded bags it holds this process's share, and all processes must make the same calls.
class PendingGradients {
 public:
  PendingGradients() = default;

  // Those of a host that runs backward passes of its own.
  static PendingGradients apart_from_tape(const Bags& bags);
  // Those that `backward` leaves, if the bags' config defers their updates.
  static PendingGradients of_tape(const Bags& bags);

  bool empty() const;
  void clear() const;

  // `dy` is the gradient of the call's result. It is copied, unless the caller `gives` it away.
  void add(const BagsCall& call, const Array& dy, bool gives) const;

  // The gradients of some rows, as a matrix. They are not clipped.
  void add_rows(index_t table, const Array& ids, const Array& values) const;

  // Until another function reads the gradients, this comes before the bags' `max_gradient`. So it
  // can undo the scaling of a loss.
  void scale(double factor) const;

  // Whether the gradients of the results were. Their sums may still overflow.
  bool is_finite() const;

  // For each table, the distinct ids that have a gradient, and then those gradients as a matrix of
  // float32 or float64. A fixed table's ids ascend.
  std::vector<Array> coalesced() const;

  // All of them as bytes on the host, which `unpack` adds for bags with the same config. It trusts
  // the bytes and keeps them.
  Array pack() const;
  void unpack(const Array& bytes) const;

  // Does all of a step that can be refused, and returns the part that changes the tables and clears
  // the gradients. Lookups wait until that is destroyed.
  std::function<void()> plan(double beta1, double beta2) const;

 private:
  std::shared_ptr<bags::Model> model_;
  std::shared_ptr<bags::Accumulator> accumulator_;
};

}  // namespace widend
