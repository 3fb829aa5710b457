// Inference for a node of which only part is known, from its operator's inference for whole specs.
// Unknown extents and dtypes are given trial values, and what does not change with those is known.
#pragma once

#include "widend/graph.h"

namespace widend {

// Inference that takes no notice of dtypes. It gives nothing where those would matter.
std::optional<SpecList> infer_shapes_alone(const GraphNode& node, PartialSpecs inputs);

// Fills in the outputs' extents, and an input's extent that a known one of theirs determines.
void probe_shapes(const GraphNode& node, PartialSpecs inputs, PartialSpecs outputs);

// Fills in the outputs' dtypes, or the inputs' if the first output's follows from those.
void probe_dtypes(const GraphNode& node, PartialSpecs inputs, PartialSpecs outputs);

}  // namespace widend
