#include "graph/packed_layers.h"

#include <cmath>
#include <map>

namespace widend {
namespace {

// By the address of their weights. Guarded by LockId::graph, and never destroyed.
auto& packed_layers = *new std::multimap<const std::byte*, std::weak_ptr<const PackedLayer>>;
std::size_t next_sweep = 0;

std::vector<std::shared_ptr<const PackedLayer>> layers_of(const Array& weight) {
  std::vector<std::shared_ptr<const PackedLayer>> layers;
  const auto guard = lock(LockId::graph);
  for (auto [entry, end] = packed_layers.equal_range(weight.address()); entry != end;) {
    layers.push_back(entry->second.lock());
    entry = layers.back() ? std::next(entry) : packed_layers.erase(entry);
  }
  return layers;
}

void offer(const Array& weight, const std::shared_ptr<const PackedLayer>& layer) {
  const auto guard = lock(LockId::graph);
  if (packed_layers.size() >= next_sweep) {
    std::erase_if(packed_layers, [](const auto& entry) { return entry.second.expired(); });
    next_sweep = 2 * packed_layers.size() + 64;
  }
  packed_layers.emplace(weight.address(), layer);
}

}  // namespace

std::vector<float> scales_of(const BatchNormSettings& settings, Arrays norm) {
  std::vector<float> scales(norm[0].size());
  for (std::size_t c = 0; c < scales.size(); ++c) {
    const double gamma = settings.fixes_gamma ? 1 : norm[0].data<float>()[c];
    scales[c] = static_cast<float>(gamma / std::sqrt(norm[3].data<float>()[c] + settings.eps));
  }
  return scales;
}

std::shared_ptr<const PackedLayer> packed_layer(const PackingRecipe& recipe, cpu::Filters filters,
                                                Arrays parameters) {
  for (const std::shared_ptr<const PackedLayer>& layer : layers_of(parameters[0])) {
    if (layer && layer->recipe == recipe && layer->snapshot.is_of(parameters)) return layer;
  }
  Snapshot snapshot(parameters);
  std::vector<float> bias, scales;
  if (parameters.size() > (recipe.norm ? 5 : 1))
    bias.assign(parameters[1].data<float>(), parameters[1].data<float>() + parameters[1].size());
  if (recipe.norm) {
    const Arrays norm = parameters.last(4);
    scales = scales_of(*recipe.norm, norm);
    bias.resize(scales.size());
    for (std::size_t c = 0; c < scales.size(); ++c) {
      const double centred = double{bias[c]} - norm[2].data<float>()[c];
      bias[c] = static_cast<float>(centred * scales[c] + norm[1].data<float>()[c]);
      if (!std::isfinite(bias[c])) return nullptr;
    }
    filters.scale = scales.data();
  }
  try {
    const auto layer = std::make_shared<const PackedLayer>(
        PackedLayer{recipe, std::move(snapshot), cpu::PackedFilters(recipe.algorithm, filters),
                    std::move(bias)});
    return offer(parameters[0], layer), layer;
  } catch (const Error& error) {
    if (error.kind != ErrorKind::memory) throw;
    return nullptr;
  }
}

}  // namespace widend
