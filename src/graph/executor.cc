// Running a graph, node by node. Gradients come from the tape, as those of single calls do.
#include <map>

#include "autograd/tape.h"
#include "core/threads.h"
#include "device/profiler_scope.h"
#include "device/transfer.h"
#include "graph/fusion.h"
#include "graph/node.h"
#include "memory/host_memory.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// Below this, inferring the result's spec costs more than a new array.
constexpr index_t kLeastReused = 16 * kKiB;

class ContextScope {
 public:
  explicit ContextScope(Context context) { set_current_context(context); }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() { set_current_context(outer_); }

 private:
  const Context outer_ = current_context();
};

Array moved_to(const Array& array, Context context) {
  if (array.context().shares_memory_with(context)) return array;
  const OpInfo& info = find_operator("_copyto");
  const std::shared_ptr<Operation> copy = info.create();
  info.params.at(0).set(*copy, context);
  return invoke(copy, {&array, 1});
}

}  // namespace

// The specs of the arrays that get their shapes from their uses, for some variables.
struct Executor::OpenResults {
  std::vector<PartialSpec> variables;
  std::map<index_t, PartialSpec> by_array;
};

struct Executor::Plan {
  std::vector<Step> steps;
  std::vector<index_t> last_uses;  // The last node that needs each array, or -1.

  Plan(const Graph& graph, std::vector<Step> given)
      : steps(std::move(given)), last_uses(graph.array_count(), -1) {
    for (const Step& step : steps) {
      for (index_t n : step.nodes) {
        for (index_t array : graph.nodes()[n].inputs) last_uses[array] = n;
      }
    }
    for (index_t head : graph.heads()) last_uses[head] = INT64_MAX;
    for (Step& step : steps) {
      for (index_t n : step.nodes) {
        for (index_t array : graph.nodes()[n].inputs) {
          if (step.fusion && last_uses[array] == n) step.dying.push_back(array);
        }
      }
    }
  }
};

class Executor::Run {
 public:
  Run(const Executor& executor, const Plan& plan, Arrays variables, const Monitor& monitor)
      : graph_(executor.graph()),
        last_uses_(plan.last_uses),
        monitor_(monitor),
        open_(executor.open_results(variables)),
        values_(graph_.array_count()) {
    for (std::size_t i = 0; i < variables.size(); ++i)
      values_.set(graph_.variables()[i], variables[i]);
  }

  void take(const Step& step) {
    allow_interrupt();
    if (step.fusion && run_fused(step)) return;
    for (index_t n : step.nodes) run_node(n);
    if (step.fusion) step.fusion->declined(values_);
  }

  // A variable, a view, or an array that an earlier head is, is copied.
  ArrayList heads() {
    ArrayList heads;
    std::vector<char> is_taken(graph_.array_count());
    for (index_t array : graph_.heads()) {
      const GraphNode& maker = graph_.nodes()[graph_.maker_of(array)];
      const bool is_shared = std::exchange(is_taken[array], true) || !maker.operation ||
                             maker.operation->info.gives_view;
      heads.push_back(is_shared ? call("identity", {values_.get(array)}) : values_.get(array));
    }
    return heads;
  }

  // What the results of nodes that ran one by one took of the host's memory.
  CacheRoom host_memory() const { return host_memory_; }

 private:
  // To the profiler, the first node does all of the work, and the others take no time.
  bool run_fused(const Step& step) {
    for (index_t n : step.nodes) {
      const GraphNode& node = graph_.nodes()[n];
      const NodeScope scope(node.name);
      ProfilerScope span(Phase::forward, node.operation->info.label().data(), current_context());
      if (n == step.nodes[0]) {
        try {
          if (!step.fusion->run(values_, step.dying)) return span.cancel(), false;
        } catch (const Error& error) {
          rethrow_in_node(error.within(node.operation->info.label()), node, {});
        }
      }
      if (!span) continue;
      for (index_t array : node.inputs) {
        if (values_.any(array)) span.add_input(values_.spec(array));
      }
      if (values_.any(node.first_output)) span.add_output(values_.spec(node.first_output));
    }
    for (index_t array : step.dying) values_.drop(array);
    return true;
  }

  void run_node(index_t n) {
    const GraphNode& node = graph_.nodes()[n];
    ArrayList inputs;
    for (index_t array : node.inputs) inputs.push_back(values_.get(array));
    for (index_t array : node.inputs) {
      if (last_uses_[array] == n) values_.drop(array);
    }
    ArrayList results;
    try {
      const NodeScope scope(node.name);
      results = results_of(node, inputs);
      if (std::ssize(results) != node.outputs)
        fail(ErrorKind::value, "there are ", results.size(), " results, not ", node.outputs);
    } catch (const Error& error) {
      std::vector<PartialSpec> specs;
      for (const Array& input : inputs) specs.push_back(input.spec());
      rethrow_in_node(error, node, specs);
    }
    if (monitor_) monitor_(node.first_output, results);
    if (!node.operation || !node.operation->info.gives_view) count(results);
    for (index_t k = 0; k < node.outputs; ++k) {
      if (last_uses_[node.first_output + k] >= 0) values_.set(node.first_output + k, results[k]);
    }
  }

  void count(const ArrayList& results) {
    for (const Array& result : results) {
      if (result.is_dense() && result.context().type == DeviceType::cpu)
        host_memory_.add(result.bytes());
    }
  }

  ArrayList results_of(const GraphNode& node, ArrayList& inputs) const {
    const ContextScope scope(node.context.value_or(current_context()));
    if (node.context) {
      for (Array& input : inputs) input = moved_to(input, *node.context);
    }
    if (node.compound) return node.compound->run(inputs);
    // Every input of a graph may ask for a gradient, and that of ids is zero.
    for (index_t i = 0; is_recording() && i < std::ssize(inputs); ++i) {
      if (node.operation->info.input(i).own_dtype && is_tracked(inputs[i]))
        inputs[i] = call("stop_gradient", {inputs[i]});
    }
    if (node.operation->info.many) return invoke_many(node.operation, inputs);
    const Array out = node.result ? open_result(node) : dead_input(node, inputs);
    if (!node.number) return {invoke(node.operation, inputs, out)};
    return {invoke(node.operation, with_number(node, inputs), out)};
  }

  Array open_result(const GraphNode& node) const {
    const PartialSpec& spec = open_->by_array.at(node.first_output);
    if (spec.shape && !spec.has_whole_shape()) {
      fail(ErrorKind::value, "nothing in the graph decides the unknown extents of shape ",
           *spec.shape, "; give them");
    }
    return Array::uninitialized(spec.shape.value_or(Shape{1}), *spec.dtype, current_context());
  }

  // An input that nothing else refers to, and that can take an elementwise operator's result.
  static Array dead_input(const GraphNode& node, Arrays inputs) {
    const OpInfo& info = node.operation->info;
    if (!info.elementwise || info.gives_view || is_recording() || inputs.empty()) return {};
    const Array& first = inputs[0];
    if (!first.is_dense() || first.bytes() < kLeastReused || !first.is_sole_owner()) return {};
    SpecList specs;
    for (const Array& input : inputs) specs.push_back(input.spec());
    const Spec result = infer_node(node, std::move(specs))[0];
    const bool fits =
        result.shape == first.shape() && result.dtype == first.dtype() && result.is_dense();
    return fits ? first : Array();
  }

  const Graph& graph_;
  const std::vector<index_t>& last_uses_;
  const Monitor& monitor_;
  const std::shared_ptr<const OpenResults> open_;
  Values values_;
  CacheRoom host_memory_;
};

Executor::Executor(std::shared_ptr<const Graph> graph, bool static_alloc)
    : graph_(std::move(graph)) {
  if (static_alloc) kept_memory_ = std::make_unique<CacheExtension>();
  std::vector<Step> steps;
  for (index_t n = 0; n < std::ssize(graph_->nodes()); ++n) {
    if (!graph_->nodes()[n].is_variable()) steps.push_back({{n}});
    has_open_results_ |= graph_->nodes()[n].result != nullptr;
  }
  in_order_ = std::make_unique<Plan>(*graph_, std::move(steps));
  steps = plan_inference(*graph_);
  if (!steps.empty()) fused_ = std::make_unique<Plan>(*graph_, std::move(steps));
}

Executor::~Executor() = default;

std::shared_ptr<const Executor::OpenResults> Executor::open_results(Arrays variables) const {
  if (!has_open_results_) return nullptr;
  const auto found = std::make_shared<OpenResults>();
  for (const Array& variable : variables) found->variables.push_back(variable.spec());
  if (const auto guard = lock(LockId::graph); latest_ && latest_->variables == found->variables)
    return latest_;
  const std::vector<PartialSpec> specs =
      infer(*graph_, found->variables, {}, Inferred::with_defaults);
  for (const GraphNode& node : graph_->nodes()) {
    if (node.result) found->by_array[node.first_output] = specs[node.first_output];
  }
  const auto guard = lock(LockId::graph);
  return latest_ = found;
}

ArrayList Executor::run(Arrays variables, Context context, const Monitor& monitor) const {
  if (variables.size() != graph_->variables().size()) {
    fail(ErrorKind::value, "the graph has ", graph_->variables().size(), " variables, not ",
         variables.size());
  }
  const ContextScope scope(context);
  const bool infers = !is_recording() && !is_training() && !monitor;
  const Plan& plan = infers && fused_ ? *fused_ : *in_order_;
  Run run(*this, plan, variables, monitor);
  for (const Step& step : plan.steps) run.take(step);
  if (kept_memory_ && is_recording()) kept_memory_->raise_to(run.host_memory());
  return run.heads();
}

}  // namespace widend
