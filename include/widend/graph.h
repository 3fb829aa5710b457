// Graphs of operators: building one, inferring its arrays' specs, and running it.
#pragma once

#include "widend/registry.h"

namespace widend {

// A node's work that is not one operator: a loop, a branch, or a function of the host program.
class Compound {
 public:
  virtual ~Compound() = default;

  // Fills in what follows from what is known. Throws if that is contradictory.
  virtual void infer(PartialSpecs inputs, PartialSpecs outputs) const = 0;

  // It records what it calls, if the thread is recording.
  virtual ArrayList run(Arrays inputs) const = 0;
};

// It has an operation or a compound, or it is a variable. Arrays are numbered as they are added.
struct GraphNode {
  std::shared_ptr<const std::string> name;
  std::shared_ptr<const Operation> operation;
  std::shared_ptr<const Compound> compound;
  std::vector<index_t> inputs;
  index_t first_output = 0, outputs = 1;

  // A number that is one operand of a binary operator, whose only input is then the other.
  std::optional<Scalar> number;
  bool number_is_first = false;

  // Inference takes an input of which nothing is known to have the shape of the others.
  bool presumes_one_shape = false;

  // For an operator without inputs that gets its shape as `out`: what is known before its use.
  std::shared_ptr<const PartialSpec> result;

  // Its inputs are copied there. By default it runs where they are.
  std::optional<Context> context;

  bool is_variable() const { return !operation && !compound; }
};

// Each node comes after those whose arrays it takes, so nothing needs to recurse.
class Graph {
 public:
  // Returns the number of the node's first array. Throws if it takes one that is not there yet.
  index_t add(GraphNode node);
  void set_heads(std::vector<index_t> heads);

  const std::vector<GraphNode>& nodes() const { return nodes_; }
  const std::vector<index_t>& variables() const { return variables_; }
  const std::vector<index_t>& heads() const { return heads_; }
  index_t array_count() const { return std::ssize(makers_); }
  index_t maker_of(index_t array) const { return makers_[array]; }

 private:
  void check_arrays(const std::vector<index_t>& arrays) const;

  std::vector<GraphNode> nodes_;
  std::vector<index_t> variables_, heads_, makers_;
};

enum class Inferred {
  shapes,
  dtypes_too,
  with_defaults,  // Variables whose dtype nothing decides are float32.
};

// What follows for every array, forwards and backwards, from what is known of the variables and the
// heads. `heads` may be empty. An error names the node.
std::vector<PartialSpec> infer(const Graph& graph, std::span<const PartialSpec> variables,
                               std::span<const PartialSpec> heads, Inferred what);

class CacheExtension;

// Runs a graph on variables of any shapes that suit it. Several threads may use one at once.
class Executor {
 public:
  // Is given each node's results, and the number of the first.
  using Monitor = std::function<void(index_t, Arrays)>;

  // With `static_alloc`, the host memory of a recorded run is kept for the next one.
  explicit Executor(std::shared_ptr<const Graph> graph, bool static_alloc = false);
  ~Executor();

  // Returns the heads, as arrays of their own. Its calls are recorded if the thread is recording.
  // Nodes without inputs make their arrays on `context`. Inference without a monitor fuses nodes.
  ArrayList run(Arrays variables, Context context, const Monitor& monitor = {}) const;

  const Graph& graph() const { return *graph_; }

 private:
  class Run;
  struct OpenResults;
  struct Plan;

  std::shared_ptr<const OpenResults> open_results(Arrays variables) const;

  const std::shared_ptr<const Graph> graph_;
  std::unique_ptr<const Plan> in_order_, fused_;  // The second may be null.
  std::unique_ptr<CacheExtension> kept_memory_;   // Null without `static_alloc`.
  bool has_open_results_ = false;
  mutable std::shared_ptr<const OpenResults> latest_;  // Guarded by LockId::graph.
};

// A graph inside a node. Its variable i is the node's input sources[i].
struct Subgraph {
  std::shared_ptr<const Executor> executor;
  std::vector<index_t> sources;
};

// In a loop, the body's last heads replace the inputs `states` for the next turn, and the others
// are stacked. This one takes a turn for each row of the first `sequences` inputs.
std::shared_ptr<const Compound> make_foreach(Subgraph body, index_t sequences,
                                             std::vector<index_t> states);

// The stacks have `most_turns` rows, of which those after the last turn are zeros.
std::shared_ptr<const Compound> make_while_loop(Subgraph condition, Subgraph body,
                                                std::vector<index_t> states, index_t most_turns);

std::shared_ptr<const Compound> make_cond(Subgraph condition, Subgraph if_true, Subgraph if_false);

}  // namespace widend
