// Cutting a graph into the steps of inference.
#include "core/storage.h"
#include "graph/fusion.h"
#include "graph/node.h"
#include "widend/deferring.h"

namespace widend {
namespace {

constexpr index_t kLongestChain = 64;

// A fused layer runs where its last node stood. That needs the others' inputs to be unchanged.
bool may_write_to_inputs(const GraphNode& node) {
  return node.operation && node.operation->info.mutates;
}

class Planner {
 public:
  explicit Planner(const Graph& graph)
      : graph_(graph), uses_(graph), taken_(graph.nodes().size()), steps_(graph.nodes().size()) {
    const std::vector<GraphNode>& nodes = graph.nodes();
    std::vector<char> is_constant(nodes.size());
    const auto is_given = [&](index_t array) { return is_constant[graph.maker_of(array)]; };
    for (std::size_t n = 0; n < nodes.size(); ++n) {
      taken_[n] = nodes[n].is_variable();
      is_constant[n] = is_foldable(nodes[n]) && !uses_.is_head(nodes[n].first_output) &&
                       std::ranges::all_of(nodes[n].inputs, is_given);
    }
    take_runs([&](index_t n) { return is_constant[n] != 0; }, INT64_MAX, fold_constants);
    for (index_t n = 0; n < std::ssize(nodes); ++n) {
      if (!taken_[n]) take(fuse_layer(graph, uses_, n, taken_));
      if (!taken_[n]) take(keep_channels_last(graph, n));
    }
    take_runs([&](index_t n) { return is_pointwise(nodes[n]); }, kLongestChain, fuse_chain);
    for (index_t n = 0; n < std::ssize(nodes); ++n) {
      if (!taken_[n]) take({{n}});
    }
  }

  std::vector<Step> steps() && {
    std::erase_if(steps_, [](const Step& step) { return step.nodes.empty(); });
    return std::move(steps_);
  }

 private:
  void take(Step step) {
    for (index_t n : step.nodes) taken_[n] = true;
    if (!step.nodes.empty()) steps_[step.nodes.back()] = std::move(step);
  }

  // Variables may stand between the nodes of a run.
  void take_runs(FunctionRef<bool(index_t)> belongs, index_t longest,
                 Step (*fuse)(const Graph&, const Uses&, std::vector<index_t>)) {
    std::vector<index_t> run;
    const auto finish = [&] {
      if (!run.empty()) take(fuse(graph_, uses_, std::exchange(run, {})));
    };
    for (index_t n = 0; n < std::ssize(taken_); ++n) {
      if (graph_.nodes()[n].is_variable()) continue;
      const bool joins = !taken_[n] && belongs(n);
      if (joins) run.push_back(n);
      if (!joins || std::ssize(run) == longest) finish();
    }
    finish();
  }

  const Graph& graph_;
  const Uses uses_;
  std::vector<char> taken_;
  std::vector<Step> steps_;  // By their last nodes.
};

}  // namespace

Uses::Uses(const Graph& graph) : counts_(graph.array_count()), last_(graph.array_count(), -1) {
  for (index_t n = 0; n < std::ssize(graph.nodes()); ++n) {
    for (index_t array : graph.nodes()[n].inputs) ++counts_[array], last_[array] = n;
  }
  for (index_t head : graph.heads()) last_[head] = INT64_MAX;
}

std::vector<Step> plan_inference(const Graph& graph) {
  if (std::ranges::any_of(graph.nodes(), may_write_to_inputs)) return {};
  std::vector<Step> steps = Planner(graph).steps();
  if (std::ranges::none_of(steps, [](const Step& step) { return step.fusion != nullptr; }))
    return {};
  return steps;
}

bool suits_fusion(const Array& array) {
  return array.is_dense() && array.dtype() == DType::float32 &&
         array.context().type == DeviceType::cpu && array.size() > 0 &&
         array.size() <= kLargestFused && !has_pending_fill(array) && !array.storage().is_on_disk();
}

std::optional<Spec> try_infer(const GraphNode& node, SpecList inputs) {
  try {
    return infer_node(node, std::move(inputs))[0];
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace widend
