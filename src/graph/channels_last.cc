// Layers between convolutions, which take images as those leave them: with their channels last.
#include "device/cpu/convolution/sliding.h"
#include "graph/fusion.h"
#include "ops/common/ops.h"
#include "ops/common/reduction.h"
#include "ops/nn/layers.h"

namespace widend {
namespace {

class ImageLayer : public Fusion {
 public:
  explicit ImageLayer(const GraphNode& node) : node_(node) {}

  bool run(Values& values, std::span<const index_t>) const final {
    const auto is_moved = [&](index_t array) { return values.has_channels_last(array); };
    if (std::ranges::none_of(node_.inputs, is_moved)) return false;
    SpecList specs;
    for (index_t array : node_.inputs) {
      if (!suits_fusion(values.any(array))) return false;
      specs.push_back(values.spec(array));
    }
    const std::optional<Spec> spec = try_infer(node_, specs);
    const Array result = spec && spec->size() > 0 ? compute(values, specs, spec->shape) : Array();
    if (result) values.set(node_.first_output, result, true);
    return static_cast<bool>(result);
  }

 protected:
  // The shapes have their channels first. No array declines.
  virtual Array compute(Values& values, const SpecList& inputs, const Shape& result) const = 0;

  const GraphNode& node_;
};

class PoolingOfMoved final : public ImageLayer {
  using ImageLayer::ImageLayer;

  Array compute(Values& values, const SpecList& inputs, const Shape& result) const override {
    const std::optional<PoolingWindows> pooling =
        pooling_windows(*node_.operation, inputs[0].shape);
    if (!pooling) return {};
    const Windows& windows = pooling->windows;
    const auto is_whole = [](const WindowAxis& axis) {
      return axis.taps == axis.size && axis.offset == 0 && axis.positions == 1;
    };
    const bool is_global = std::ranges::all_of(windows.axes, is_whole);
    if (!is_global && !(pooling->takes_maxima && cpu::can_pool(windows))) return {};
    const Array& images = values.channels_last(node_.inputs[0]);
    const Array out = empty_like(images, with_channels_last(result));
    if (is_global) {
      (pooling->takes_maxima ? max_into : mean_into)(
          out.reshaped(result.slice(0, 2)), images.reshaped({result[0], windows.size(), result[1]}),
          1);
      return out;
    }
    out.writable();
    cpu::slide({cpu::SlideJob::max, cpu::as_images(images, windows, &WindowAxis::size, true),
                cpu::as_images(out, windows, &WindowAxis::positions, true), windows.axes[1],
                windows.axes[2]});
    return out;
  }
};

class ConcatOfMoved final : public ImageLayer {
  using ImageLayer::ImageLayer;

  // Only along the channels does the result have more of them than its first input.
  Array compute(Values& values, const SpecList& inputs, const Shape& result) const override {
    if (result[1] == inputs[0].shape[1]) return {};
    std::vector<std::pair<const float*, index_t>> parts;
    for (index_t array : node_.inputs) {
      const Array& part = values.channels_last(array);
      parts.emplace_back(part.data<float>(), part.shape()[result.rank() - 1]);
    }
    // The rows are short, so the result is written in its order and not part by part.
    const Array out = empty_like(values.any(node_.inputs[0]), with_channels_last(result));
    float* const target = out.writable<float>();
    parallel_for(out.size() / result[1], grain_for(4 * result[1]),
                 [&](index_t pixel, index_t last) {
                   for (float* to = target + pixel * result[1]; pixel < last; ++pixel) {
                     for (const auto& [from, channels] : parts)
                       to = std::copy_n(from + pixel * channels, channels, to);
                   }
                 });
    return out;
  }
};

}  // namespace

Step keep_channels_last(const Graph& graph, index_t n) {
  const GraphNode& node = graph.nodes()[n];
  if (is_call_of(node, "Pooling")) return {{n}, std::make_unique<PoolingOfMoved>(node)};
  if (is_call_of(node, "concat")) return {{n}, std::make_unique<ConcatOfMoved>(node)};
  return {};
}

}  // namespace widend
