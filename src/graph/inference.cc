// Inference to a fixed point. Knowledge only grows, and a node is visited again when one of its
// arrays has changed. A last pass forwards then makes the operators' own checks.
#include <queue>

#include "core/threads.h"
#include "graph/node.h"
#include "graph/probing.h"

namespace widend {
namespace {

// Nodes that wait for a visit, which come out in the graph's order.
class Worklist {
 public:
  explicit Worklist(index_t nodes) : is_waiting_(nodes) {}

  bool empty() const { return waiting_.empty(); }
  void push(index_t node) {
    if (!std::exchange(is_waiting_[node], true)) waiting_.push(node);
  }
  index_t pop() {
    const index_t node = waiting_.top();
    waiting_.pop();
    is_waiting_[node] = false;
    return node;
  }

 private:
  std::priority_queue<index_t, std::vector<index_t>, std::greater<>> waiting_;
  std::vector<char> is_waiting_;
};

bool have_whole_shapes(PartialSpecs specs) {
  return std::ranges::all_of(specs, &PartialSpec::has_whole_shape);
}

bool have_dtypes(PartialSpecs specs) {
  return std::ranges::all_of(specs, [](const PartialSpec& spec) { return spec.dtype.has_value(); });
}

bool broadcasts(const GraphNode& node) {
  return node.operation && node.operation->info.elementwise && node.inputs.size() > 1;
}

// An operand's unknown extent could also be 1, so this is tried only when nothing certain is left.
void presume_no_broadcast(const GraphNode& node, PartialSpecs inputs, PartialSpec& output) {
  const auto fill_from = [&](const PartialSpec& other) {
    for (PartialSpec& input : inputs) {
      if (node.presumes_one_shape) input.fill_shape(other.shape);
      for (index_t axis = -input.rank(); axis < 0; ++axis)
        input.fill_extent(axis, other.extent(axis));
    }
  };
  fill_from(output);
  for (const PartialSpec& input : inputs) fill_from(PartialSpec(input));
}

class Inference {
 public:
  Inference(const Graph& graph, std::span<const PartialSpec> variables,
            std::span<const PartialSpec> heads)
      : specs(graph.array_count()),
        graph_(graph),
        users_(graph.array_count()),
        certain_(std::ssize(graph.nodes())),
        doubtful_(std::ssize(graph.nodes())) {
    if (variables.size() != graph.variables().size()) {
      fail(ErrorKind::value, "the graph has ", graph.variables().size(), " variables, not ",
           variables.size());
    }
    for (std::size_t i = 0; i < variables.size(); ++i) specs[graph.variables()[i]] = variables[i];
    for (index_t n = 0; n < std::ssize(graph.nodes()); ++n) {
      const GraphNode& node = graph.nodes()[n];
      for (index_t array : node.inputs) users_[array].push_back(n);
      if (node.result) specs[node.first_output] = *node.result;
    }
    for (std::size_t i = 0; i < std::min(heads.size(), graph.heads().size()); ++i) {
      specs[graph.heads()[i]].fill_shape(heads[i].shape);
      specs[graph.heads()[i]].fill_dtype(heads[i].dtype);
    }
  }

  void find_shapes() {
    queue_all();
    while (!certain_.empty() || !doubtful_.empty()) {
      if (certain_.empty()) {
        visit(doubtful_.pop(), [&](auto& node) { presume_no_broadcast(node, in_, out_[0]); });
        continue;
      }
      const index_t n = certain_.pop();
      visit(n, [&](const GraphNode& node) { fill_shapes(node); });
      if (broadcasts(graph_.nodes()[n]) && !have_whole_shapes(in_)) doubtful_.push(n);
    }
  }

  void find_dtypes(bool with_defaults) {
    queue_all();
    spread_dtypes();
    for (index_t array = 0; with_defaults && array < graph_.array_count(); ++array) {
      const GraphNode& maker = graph_.nodes()[graph_.maker_of(array)];
      if (specs[array].dtype || !(maker.is_variable() || maker.result)) continue;
      specs[array].dtype = DType::float32;
      for (index_t user : users_[array]) certain_.push(user);
      spread_dtypes();
    }
  }

  // What the operators give for whole inputs replaces what was presumed from their results' uses.
  void check(bool with_dtypes) {
    std::vector<char> has_dense_gradient(graph_.array_count());
    for (index_t head : graph_.heads()) has_dense_gradient[head] = true;
    for (const GraphNode& node : graph_.nodes()) {
      if (node.is_variable() || node.result) continue;
      in_node(node, [&] { check_node(node, with_dtypes); });
      std::ranges::copy(out_, specs.begin() + node.first_output);
      const bool keeps_rows = !out_.empty() && out_[0].stype == SType::row_sparse;
      for (std::size_t i = 0; i < in_.size(); ++i) {
        has_dense_gradient[node.inputs[i]] |=
            !in_[i].sparse_gradient && !(keeps_rows && in_[i].stype == SType::row_sparse);
      }
    }
    for (index_t array : graph_.variables())
      specs[array].sparse_gradient = !has_dense_gradient[array];
  }

  std::vector<PartialSpec> specs;

 private:
  void queue_all() {
    for (index_t n = 0; n < std::ssize(graph_.nodes()); ++n) certain_.push(n);
  }

  // Runs `work` on copies of the node's specs.
  void in_node(const GraphNode& node, FunctionRef<void()> work) {
    allow_interrupt();
    in_.clear();
    for (index_t array : node.inputs) in_.push_back(specs[array]);
    out_.assign(specs.begin() + node.first_output,
                specs.begin() + node.first_output + node.outputs);
    try {
      work();
    } catch (const Error& error) {
      rethrow_in_node(error, node, in_);
    }
  }

  void visit(index_t n, FunctionRef<void(const GraphNode&)> fill) {
    const GraphNode& node = graph_.nodes()[n];
    if (node.is_variable() || node.result) return;
    in_node(node, [&] { fill(node); });
    for (std::size_t i = 0; i < in_.size(); ++i) learn(node.inputs[i], in_[i], -1);
    for (index_t k = 0; k < node.outputs; ++k) {
      specs[node.first_output + k].stype = out_[k].stype;
      learn(node.first_output + k, out_[k], n);
    }
  }

  // `teacher` has nothing to learn from it.
  void learn(index_t array, const PartialSpec& found, index_t teacher) {
    PartialSpec& spec = specs[array];
    const PartialSpec before = spec;
    spec.fill_shape(found.shape);
    spec.fill_dtype(found.dtype);
    if (spec == before) return;
    if (graph_.maker_of(array) != teacher) certain_.push(graph_.maker_of(array));
    for (index_t user : users_[array]) certain_.push(user);
  }

  void fill_shapes(const GraphNode& node) {
    if (node.compound) return node.compound->infer(in_, out_);
    node.operation->infer_inputs(in_, out_);
    if (have_whole_shapes(in_)) {
      if (const auto results = infer_shapes_alone(node, in_)) {
        for (index_t k = 0; k < node.outputs; ++k) {
          out_[k].fill_shape((*results)[k].shape);
          out_[k].stype = (*results)[k].stype;
        }
      }
    } else {
      probe_shapes(node, in_, out_);
    }
  }

  void spread_dtypes() {
    while (!certain_.empty()) {
      visit(certain_.pop(), [&](const GraphNode& node) {
        if (have_dtypes(in_) && have_dtypes(out_)) return;
        if (node.compound) return node.compound->infer(in_, out_);
        node.operation->infer_input_dtypes(in_);
        probe_dtypes(node, in_, out_);
      });
    }
  }

  void check_node(const GraphNode& node, bool with_dtypes) {
    const bool is_typed = with_dtypes && have_dtypes(in_);
    if (node.compound) {
      if (have_whole_shapes(in_) && is_typed) std::ranges::fill(out_, PartialSpec());
      return node.compound->infer(in_, out_);
    }
    node.operation->infer_inputs(in_, out_);
    if (!have_whole_shapes(in_)) return;
    SpecList inputs;
    for (std::size_t i = 0; is_typed && i < in_.size(); ++i)
      inputs.push_back({*in_[i].shape, *in_[i].dtype, in_[i].stype});
    const std::optional<SpecList> results =
        is_typed ? infer_node(node, std::move(inputs)) : infer_shapes_alone(node, in_);
    for (index_t k = 0; results && k < node.outputs; ++k) {
      const std::optional<DType> dtype = out_[k].dtype;
      out_[k] = (*results)[k];
      if (!is_typed) out_[k].dtype = dtype;
    }
  }

  const Graph& graph_;
  std::vector<std::vector<index_t>> users_;
  Worklist certain_, doubtful_;
  std::vector<PartialSpec> in_, out_;
};

}  // namespace

std::vector<PartialSpec> infer(const Graph& graph, std::span<const PartialSpec> variables,
                               std::span<const PartialSpec> heads, Inferred what) {
  Inference inference(graph, variables, heads);
  inference.find_shapes();
  if (what != Inferred::shapes) inference.find_dtypes(what == Inferred::with_defaults);
  inference.check(what != Inferred::shapes);
  return std::move(inference.specs);
}

}  // namespace widend
