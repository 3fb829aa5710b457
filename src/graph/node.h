// What inference and execution both do with one node.
#pragma once

#include "widend/graph.h"

namespace widend {

// The specs of the results of a node that has an operation.
SpecList infer_node(const GraphNode& node, SpecList inputs);

// What a node's operation takes: its inputs, and its number if it has one.
ArrayList with_number(const GraphNode& node, ArrayList inputs);

// The same error, with the node's name and its inputs' shapes.
[[noreturn]] void rethrow_in_node(const Error& error, const GraphNode& node,
                                  std::span<const PartialSpec> inputs);

}  // namespace widend
