// Faster ways to run some of a graph's nodes, for inference on the CPU.
//
// Which nodes belong together is decided once, from the graph alone. Whether their arrays suit is
// decided in each run, and if they do not, the nodes run one by one and raise their own errors.
#pragma once

#include "graph/values.h"
#include "widend/graph.h"

namespace widend {

class Fusion {
 public:
  virtual ~Fusion() = default;

  // Sets the arrays that other steps need, or returns false and sets none. `dying` are the inputs
  // that no later step needs.
  virtual bool run(Values& values, std::span<const index_t> dying) const = 0;

  // The nodes have run one by one instead.
  virtual void declined(Values&) const {}
};

struct Step {
  std::vector<index_t> nodes;  // In their order. Each is in one step.
  std::unique_ptr<const Fusion> fusion = nullptr;
  std::vector<index_t> dying = {};  // The executor fills it in.
};

// Who takes each array.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  // The node that takes it, if that is its only use.
  std::optional<index_t> only_user(index_t array) const {
    return counts_[array] == 1 && !is_head(array) ? std::optional(last_[array]) : std::nullopt;
  }
  bool is_head(index_t array) const { return last_[array] == INT64_MAX; }
  bool is_used_after(index_t array, index_t node) const { return last_[array] > node; }

 private:
  std::vector<index_t> counts_, last_;
};

// The order in which inference runs the nodes, or nothing if no step would be fused.
std::vector<Step> plan_inference(const Graph& graph);

// ---- The passes. Each gives a step without nodes if it has nothing to offer. ----

// From a convolution, a dense layer or a BatchNorm, with what follows it and is not `taken`.
Step fuse_layer(const Graph& graph, const Uses& uses, index_t node, const std::vector<char>& taken);

// Pooling or concatenation, of images whose channels are last.
Step keep_channels_last(const Graph& graph, index_t node);

// Nodes that follow one another, and of which each is_pointwise.
Step fuse_chain(const Graph& graph, const Uses& uses, std::vector<index_t> nodes);
bool is_pointwise(const GraphNode& node);

// Nodes that follow one another, and of which each is_foldable and takes only what such nodes give.
Step fold_constants(const Graph& graph, const Uses& uses, std::vector<index_t> nodes);
bool is_foldable(const GraphNode& node);

// ---- Their tools ----

// Whether it is a call of the operator with this first name, wherever its inputs are.
inline bool is_call_of(const GraphNode& node, std::string_view name) {
  return node.operation && !node.context && node.operation->info.names[0] == name;
}

// Larger arrays are not worth a second copy.
inline constexpr index_t kLargestFused = index_t{1} << 30;

// A dense float32 array in the CPU's memory, with elements, and no larger than that.
bool suits_fusion(const Array& array);

// The spec of a node's first result, or nothing if the node would refuse these inputs.
std::optional<Spec> try_infer(const GraphNode& node, SpecList inputs);

}  // namespace widend
