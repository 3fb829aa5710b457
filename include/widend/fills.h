// Giant arrays on the CPU whose elements get their first values on first use. Those are the values
// that an eager fill would have given. docs/large-tensors.md gives the rules.
#pragma once

#include <string>
#include <utility>

#include "widend/registry.h"

namespace widend {

// Whether this thread's draws and constants of giant size are deferred. Returns the old setting.
bool set_deferring_fills(bool on);

// The number of elements from which an array is giant. Only tests change it.
index_t giant_size();
void set_giant_size(index_t size);
inline constexpr index_t kLeastGiantSize = 1 << 20;

// Whether some elements of the array, or of the one that it is a view of, await their values.
bool has_pending_fill(const Array& array);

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
