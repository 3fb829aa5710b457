#include "widend/graph.h"

#include "graph/node.h"

namespace widend {

void Graph::check_arrays(const std::vector<index_t>& arrays) const {
  for (index_t array : arrays) {
    if (array < 0 || array >= array_count())
      fail(ErrorKind::value, "the graph has ", array_count(), " arrays, and so no array ", array);
  }
}

index_t Graph::add(GraphNode node) {
  check_arrays(node.inputs);
  if (node.outputs < 0 || node.outputs > kMiB || (node.number && node.inputs.size() != 1) ||
      !node.name)
    fail(ErrorKind::value, "a node needs a name, a count of results, and one input for a number");
  node.first_output = array_count();
  if (node.is_variable()) variables_.push_back(node.first_output);
  makers_.insert(makers_.end(), node.outputs, std::ssize(nodes_));
  return nodes_.emplace_back(std::move(node)).first_output;
}

void Graph::set_heads(std::vector<index_t> heads) {
  check_arrays(heads);
  heads_ = std::move(heads);
}

void rethrow_in_node(const Error& error, const GraphNode& node,
                     std::span<const PartialSpec> inputs) {
  constexpr std::size_t kMostShown = 8;
  std::string shapes;
  for (const PartialSpec& input : inputs.first(std::min(inputs.size(), kMostShown))) {
    shapes += cat(shapes.empty() ? ", whose inputs are " : ", ",
                  input.shape ? to_text(*input.shape) : "of unknown shape");
    if (input.dtype) shapes += cat(" ", *input.dtype);
  }
  if (inputs.size() > kMostShown) shapes += ", ...";
  throw Error(error.kind, cat(error.what(), "; in node '", *node.name, "'", shapes), true);
}

ArrayList with_number(const GraphNode& node, ArrayList inputs) {
  if (node.number) {
    Array number = number_operand(node.operation->info.promotion, *node.number, inputs[0]);
    inputs.insert(inputs.begin() + !node.number_is_first, std::move(number));
  }
  return inputs;
}

SpecList infer_node(const GraphNode& node, SpecList inputs) {
  if (node.number) {
    Spec number = number_spec(node.operation->info.promotion, *node.number, inputs[0]);
    inputs.insert(inputs.begin() + !node.number_is_first, std::move(number));
  }
  SpecList results = infer(*node.operation, inputs);
  if (std::ssize(results) != node.outputs) {
    fail(ErrorKind::value, node.operation->info.label(), ": gives ", results.size(),
         " results, not ", node.outputs);
  }
  return results;
}

}  // namespace widend
