// What a graph needs to know of some layers' parameters, to fuse them.
#pragma once

#include "device/convolution.h"
#include "widend/registry.h"

namespace widend {

// The operation must be one of that operator.
template <class Op>
const Op& parameters_of(const Operation& operation) {
  return *reinterpret_cast<const Op*>(operation.parameters());
}

// Each takes an operation of the operator that it names. Shapes are those that inference accepts.

struct ConvolutionWindows {
  Windows windows;
  index_t groups;
};
// Nothing if the channels are last.
std::optional<ConvolutionWindows> convolution_windows(const Operation& operation,
                                                      const Shape& images);

struct PoolingWindows {
  Windows windows;
  bool takes_maxima;
};
// Nothing unless the channels are first, and it takes maxima or means.
std::optional<PoolingWindows> pooling_windows(const Operation& operation, const Shape& images);

struct BatchNormSettings {
  index_t axis;
  double eps;
  bool fixes_gamma;

  bool operator==(const BatchNormSettings&) const = default;
};
BatchNormSettings batch_norm_settings(const Operation& operation);

// For any operation: whether it is an Activation that is relu.
bool is_relu_activation(const Operation& operation);

}  // namespace widend
