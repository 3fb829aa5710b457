// A layer's weights, packed with its BatchNorm folded in. Graphs of the same weights share them.
#pragma once

#include "device/cpu/convolution/packed_filters.h"
#include "graph/unchanged.h"
#include "ops/nn/layers.h"

namespace widend {

struct PackingRecipe {
  cpu::Algorithm algorithm;
  index_t groups;
  std::optional<BatchNormSettings> norm = {};

  bool operator==(const PackingRecipe&) const = default;
};

struct PackedLayer {
  PackingRecipe recipe;
  Snapshot snapshot;
  cpu::PackedFilters filters;
  std::vector<float> bias;  // It may be empty.
};

// `parameters` are the weight, any bias, and any BatchNorm's four. The result is null if memory is
// short, or if folding could turn a finite result into another kind.
std::shared_ptr<const PackedLayer> packed_layer(const PackingRecipe& recipe, cpu::Filters filters,
                                                Arrays parameters);

// What BatchNorm multiplies each centred channel by. `norm` is its inputs after the first.
std::vector<float> scales_of(const BatchNormSettings& settings, Arrays norm);

}  // namespace widend
