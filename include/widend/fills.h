// The formulas of deferred fills, which files store in place of untouched rows.
#pragma once

#include <string>
#include <utility>

#include "widend/deferring.h"
#include "widend/registry.h"

namespace widend {

// A fill is a formula in postfix order, of up to kMostFillSteps of these.
struct FillStep {
  // A sampler, or an elementwise operator on the latest results. Null for a constant.
  std::shared_ptr<const Operation> operation;
  DType dtype = DType::float32;
  std::uint64_t seed = 0, block = 0;  // Where a sampler starts in the random stream.
  Array constant;                     // A vector that repeats, or an operand of rank 0.
};

inline constexpr index_t kMostFillSteps = 64, kLongestFillRow = 1 << 20;

// The name of a step's operator, and the parameters that it needs beside the step's dtype.
std::string fill_operator(const FillStep& step);
std::vector<std::pair<std::string, Scalar>> fill_parameters(const FillStep& step);

struct FillAndRows {
  std::vector<FillStep> steps;  // None for zeros.
  Array rows;                   // Those that differ from the fill, ascending, as int64.
};

// `rows` is no array unless the matrix is all of a lazy one. Nor is it for zeros with over `most`.
FillAndRows split_fill(const Array& matrix, index_t most);

// A new array, none of which has been touched. Throws unless the steps are a fill of that dtype.
Array with_fill(const Shape& shape, DType dtype, Context context, std::vector<FillStep> steps);

}  // namespace widend
