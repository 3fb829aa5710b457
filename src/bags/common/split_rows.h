// Optimizers that sum along a row, on tables whose columns lie in several processes.
#pragma once

#include "bags/common/model.h"

namespace widend::bags {

// Finds those sums together with the other ranks, and points the job's tables at them, in the array
// returned. `numbers` says which table each of the job's is; a process with no occurrences has
// none.
Array share_row_sums(const Model& model, Communicator& communicator, UpdateJob& job,
                     const std::vector<index_t>& numbers, const Segments& segments);

}  // namespace widend::bags
