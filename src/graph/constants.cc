// Arrays that depend on no variable are kept from one run to the next.
#include "graph/fusion.h"
#include "graph/unchanged.h"
#include "widend/runtime.h"

namespace widend {
namespace {

constexpr index_t kMostConstantBytes = 16 * kMiB;

class Constants final : public Fusion {
 public:
  explicit Constants(std::vector<index_t> outputs) : outputs_(std::move(outputs)) {}

  bool run(Values& values, std::span<const index_t>) const override {
    const std::shared_ptr<const Kept> kept = kept_.get();
    if (!kept || !(kept->context == current_context()) || !kept->snapshot.is_of(kept->arrays))
      return false;
    for (std::size_t i = 0; i < outputs_.size(); ++i) values.set(outputs_[i], kept->arrays[i]);
    return true;
  }

  void declined(Values& values) const override {
    ArrayList arrays;
    index_t bytes = 0;
    for (index_t output : outputs_) {
      const Array& array = arrays.emplace_back(values.get(output));
      if (!array.is_dense() || (bytes += min(array.bytes(), kMiB * kMiB)) > kMostConstantBytes)
        return;
    }
    kept_.set(std::make_shared<Kept>(Kept{current_context(), Snapshot(arrays), arrays}));
  }

 private:
  struct Kept {
    Context context;
    Snapshot snapshot;  // A custom operator could write to its input.
    ArrayList arrays;
  };

  const std::vector<index_t> outputs_;
  Latest<Kept> kept_;
};

}  // namespace

bool is_foldable(const GraphNode& node) {
  constexpr std::string_view kOthers[] = {
      "_zeros",       "_full",          "_arange",  "linspace",   "eye",
      "broadcast_to", "broadcast_axes", "cast",     "concat",     "repeat",
      "stack",        "transpose",      "swapaxes", "reshape",    "flatten",
      "expand_dims",  "squeeze",        "slice",    "slice_axis", "tile"};
  const auto is_this = [&](std::string_view name) { return is_call_of(node, name); };
  if (!node.operation || node.context || node.outputs != 1) return false;
  if (node.result && !node.result->has_whole_shape()) return false;
  return is_pointwise(node) || node.operation->info.gives_view ||
         std::ranges::any_of(kOthers, is_this);
}

Step fold_constants(const Graph& graph, const Uses& uses, std::vector<index_t> nodes) {
  std::vector<index_t> outputs;
  for (index_t n : nodes) {
    const index_t array = graph.nodes()[n].first_output;
    if (uses.is_used_after(array, nodes.back())) outputs.push_back(array);
  }
  return {std::move(nodes), std::make_unique<Constants>(std::move(outputs))};
}

}  // namespace widend
