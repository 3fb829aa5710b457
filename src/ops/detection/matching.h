// Greedy bipartite matching.
#pragma once

#include "widend/array.h"

namespace widend {

// As int64, each row's column and each column's row, or -1.
struct Matching {
  Array columns, rows;
};

// Pairs the rows and columns of each of a stack of float matrices, from the best score down and
// equal ones in row-major order. Only scores that are better than `threshold` count.
Matching match_greedily(const Array& scores, double threshold, bool ascending, index_t most_pairs);

}  // namespace widend
