// A convolution or a dense layer, with the BatchNorm, the residual sum and the relu or clip that
// follow it. The BatchNorm is folded into packed weights, and the rest is done as sums are stored.
#include "device/cpu/map.h"
#include "graph/fusion.h"
#include "graph/packed_layers.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// Packing a large dense layer saves little time, and doubles its memory.
constexpr index_t kMostPackedFilters = 1 << 26, kMostPackedDense = 1 << 18;

// Smaller layers gain too little from packing, so they keep the very bits of their operators.
constexpr index_t kLeastFusedTerms = 1 << 18;

// Any may be null, and `layer` and `norm` take variables after their first input.
struct LayerNodes {
  const GraphNode *layer = nullptr, *norm = nullptr, *sum = nullptr;
  index_t input = 0, residual = 0, output = 0;
  cpu::Epilogue bounds;
};

bool takes_variables(const Graph& graph, const GraphNode& node) {
  return node.outputs == 1 && node.inputs.size() > 1 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](index_t array) {
           return graph.nodes()[graph.maker_of(array)].is_variable();
         });
}

std::optional<cpu::Epilogue> bounds_of(const GraphNode& node) {
  if (!node.operation || node.context || node.inputs.size() != 1) return std::nullopt;
  const Operation& operation = *node.operation;
  if (is_call_of(node, "relu") || is_relu_activation(operation)) return cpu::Epilogue{.low = 0};
  if (!is_call_of(node, "clip")) return std::nullopt;
  const auto bound = [&](std::size_t i) {
    const ParamInfo& param = operation.info.params[i];
    return static_cast<float>(param.load(operation.parameters() + param.offset).as<double>());
  };
  if (!(bound(0) <= bound(1))) return std::nullopt;
  return cpu::Epilogue{.low = bound(0), .high = bound(1)};
}

class LayerFusion : public Fusion {
 public:
  explicit LayerFusion(const LayerNodes& nodes) : nodes_(nodes) {}

 protected:
  // Checks the nodes as their calls would, and gives the shape of all their results.
  std::optional<Shape> infer(Values& values, ArrayList& parameters) const {
    const Array& input = values.any(nodes_.input);
    const auto suits = [&](const Array& x) {
      return suits_fusion(x) && x.context() == input.context();
    };
    if (!suits(input)) return std::nullopt;
    std::optional<Spec> spec = values.spec(nodes_.input);
    for (const GraphNode* node : {nodes_.layer, nodes_.norm}) {
      if (!node) continue;
      SpecList specs{*spec};
      for (index_t array : std::span(node->inputs).subspan(1)) {
        if (!suits(parameters.emplace_back(values.get(array)))) return std::nullopt;
        specs.push_back(parameters.back().spec());
      }
      if (!(spec = try_infer(*node, std::move(specs)))) return std::nullopt;
    }
    const Shape& shape = spec->shape;
    if (shape.size() == 0 || shape.size() > kLargestFused) return std::nullopt;
    if (nodes_.sum &&
        (!suits(values.any(nodes_.residual)) || values.spec(nodes_.residual).shape != shape))
      return std::nullopt;
    return shape;
  }
  bool normalizes_axis(const Shape& shape, index_t axis) const {
    return !nodes_.norm ||
           shape.normalize_axis(batch_norm_settings(*nodes_.norm->operation).axis) == axis;
  }

  const LayerNodes nodes_;
};

class FusedProduct final : public LayerFusion {
 public:
  using LayerFusion::LayerFusion;

  bool run(Values& values, std::span<const index_t> dying) const override {
    ArrayList parameters;
    const std::optional<Shape> shape = infer(values, parameters);
    if (!shape || !std::ranges::all_of(parameters, counts_its_writes)) return false;
    const bool is_dense = is_call_of(*nodes_.layer, "FullyConnected");
    const std::optional<ConvolutionWindows> form =
        is_dense ? ConvolutionWindows{{}, 1}
                 : convolution_windows(*nodes_.layer->operation, values.spec(nodes_.input).shape);
    if (!form || !normalizes_axis(*shape, is_dense ? shape->rank() - 1 : 1) ||
        parameters[0].size() > (is_dense ? kMostPackedDense : kMostPackedFilters)) {
      return false;
    }
    const Windows& windows = form->windows;
    const cpu::Filters filters = cpu::as_filters(parameters[0], form->groups, windows.taps());
    const index_t count = filters.groups * filters.filters;
    const index_t samples = shape->size() / count / windows.positions();
    if (samples * windows.positions() * parameters[0].size() < kLeastFusedTerms &&
        (is_dense || !values.has_channels_last(nodes_.input))) {
      return false;
    }
    const auto operand = [&](index_t array) -> const Array& {
      return is_dense ? values.get(array) : values.channels_last(array);
    };
    const auto convolve = [&](cpu::Algorithm algorithm, const PackedLayer& packed) {
      const Array input = operand(nodes_.input);
      cpu::Epilogue epilogue = nodes_.bounds;
      epilogue.bias = packed.bias.empty() ? nullptr : packed.bias.data();
      Array out;
      if (nodes_.sum) {
        const Array& residual = operand(nodes_.residual);
        epilogue.residual = residual.data<float>();
        if (algorithm == cpu::Algorithm::direct && std::ranges::count(dying, nodes_.residual) &&
            residual.is_sole_owner()) {
          out = residual;
        }
      }
      if (!out) out = empty_like(input, is_dense ? *shape : with_channels_last(*shape));
      const cpu::Images from{const_cast<float*>(input.data<float>()),
                             samples,
                             filters.groups * filters.channels,
                             windows.axes[1].size,
                             windows.axes[2].size,
                             true};
      const cpu::Images to{out.writable<float>(),     samples, count, windows.axes[1].positions,
                           windows.axes[2].positions, true};
      return packed.filters.convolve(to, from, windows, epilogue) ? out : Array();
    };
    const std::optional<cpu::Algorithm> fastest = cpu::choose_algorithm(filters, windows, samples);
    for (int number = fastest ? static_cast<int>(*fastest) : -1; number >= 0; --number) {
      const auto algorithm = static_cast<cpu::Algorithm>(number);
      const std::shared_ptr<const PackedLayer> packed = packed_for(algorithm, filters, parameters);
      if (!packed) break;
      if (const Array out = convolve(algorithm, *packed))
        return values.set(nodes_.output, out, !is_dense), true;
    }
    return false;
  }

 private:
  std::shared_ptr<const PackedLayer> packed_for(cpu::Algorithm algorithm,
                                                const cpu::Filters& filters,
                                                Arrays parameters) const {
    const Latest<PackedLayer>& latest = packed_[static_cast<int>(algorithm)];
    if (auto old = latest.get(); old && old->snapshot.is_of(parameters)) return old;
    for (const Latest<PackedLayer>& other : packed_) {
      if (const auto old = other.get(); old && !old->snapshot.is_of(parameters)) other.set(nullptr);
    }
    PackingRecipe recipe{algorithm, filters.groups};
    if (nodes_.norm) recipe.norm = batch_norm_settings(*nodes_.norm->operation);
    const std::shared_ptr<const PackedLayer> packed = packed_layer(recipe, filters, parameters);
    return latest.set(packed), packed;
  }

  Latest<PackedLayer> packed_[4];  // By algorithm, since that depends on the input.
};

struct NormalizePixel {
  const float *in, *means, *scales, *shifts;
  float* out;
  index_t channels;
  float low, high;

  WIDEND_INLINE void operator()(index_t pixel) const {
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t c = 0; c < channels; ++c) {
      const float y = (in[pixel * channels + c] - means[c]) * scales[c] + shifts[c];
      const float raised = low > y ? low : y;
      out[pixel * channels + c] = high < raised ? high : raised;
    }
  }
};

// A BatchNorm that follows no layer of its own, on images whose channels are last.
class FusedNorm final : public LayerFusion {
 public:
  using LayerFusion::LayerFusion;

  bool run(Values& values, std::span<const index_t>) const override {
    if (!values.has_channels_last(nodes_.input)) return false;
    ArrayList norm;
    const std::optional<Shape> shape = infer(values, norm);
    if (!shape || !normalizes_axis(*shape, 1)) return false;
    const Array& input = values.channels_last(nodes_.input);
    const Array out = empty_like(input, input.shape());
    const std::vector<float> scales = scales_of(batch_norm_settings(*nodes_.norm->operation), norm);
    const index_t channels = (*shape)[1];
    cpu::for_each(out.size() / channels,
                  NormalizePixel{input.data<float>(), norm[2].data<float>(), scales.data(),
                                 norm[1].data<float>(), out.writable<float>(), channels,
                                 nodes_.bounds.low, nodes_.bounds.high},
                  8 * channels);
    values.set(nodes_.output, out, true);
    return true;
  }
};

}  // namespace

Step fuse_layer(const Graph& graph, const Uses& uses, index_t first,
                const std::vector<char>& taken) {
  Step step;
  LayerNodes nodes;
  const GraphNode* next = &graph.nodes()[first];
  const auto take = [&] {
    const GraphNode* const own = next;
    step.nodes.push_back(own - graph.nodes().data());
    nodes.output = own->first_output;
    const std::optional<index_t> user = uses.only_user(nodes.output);
    next = user && !taken[*user] ? &graph.nodes()[*user] : nullptr;
    return own;
  };
  const auto is_next = [&](std::string_view name) { return next && is_call_of(*next, name); };
  if ((is_next("Convolution") || is_next("FullyConnected")) && takes_variables(graph, *next))
    nodes.layer = take();
  if (is_next("BatchNorm") && takes_variables(graph, *next)) nodes.norm = take();
  if (step.nodes.empty()) return step;
  nodes.input = graph.nodes()[first].inputs[0];
  if (nodes.layer && (is_next("broadcast_add") || is_next("elemwise_add")) &&
      next->inputs.size() == 2) {
    nodes.residual = next->inputs[next->inputs[0] == nodes.output];
    nodes.sum = take();
  }
  if (const auto bounds = next ? bounds_of(*next) : std::nullopt) nodes.bounds = *bounds, take();
  if (nodes.layer) {
    step.fusion = std::make_unique<FusedProduct>(nodes);
  } else {
    step.fusion = std::make_unique<FusedNorm>(nodes);
  }
  return step;
}

}  // namespace widend
