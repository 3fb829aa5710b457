// What a PendingGradients handle points to.
#pragma once

#include "bags/common/call.h"

namespace widend::bags {

class Accumulator {
 public:
  // For FusedOptimizer::plan: the change adds the gradients, and leaves the tables alone.
  std::function<void()> plan_adding(const std::vector<PendingUpdate>& updates);

  // Clips what is still unclipped, and returns views of all gradients. The caller holds `mutex`.
  std::vector<CallGradient> settled();

  // Changes are made within a CriticalSection. It is taken before the model's.
  FairMutex mutex;
  std::vector<HeldGradient> held;
  std::vector<PendingUpdate> unclipped;
};

}  // namespace widend::bags
