#include "device/cpu/convolution/packed_filters.h"

#include "device/cpu/convolution/sliding.h"
#include "device/cpu/convolution/winograd.h"
#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

// A tile's panels stay in the second-level cache while its rows pass.
constexpr index_t kTileWeights = 48 * kKiB, kTilePositions = 200;

}  // namespace

std::optional<Algorithm> choose_algorithm(const Filters& filters, const Windows& windows,
                                          index_t samples) {
  if (!is_planar(windows)) return std::nullopt;
  if (filters.filters == 1 && filters.channels == 1 && can_slide(windows))
    return Algorithm::depthwise;
  if (const index_t side = winograd_side(filters, windows, samples, true))
    return side == 2 ? Algorithm::winograd2 : Algorithm::winograd4;
  if (filters.taps > kMostPixelTaps || filters.taps * filters.channels > kDeepestInFloat)
    return std::nullopt;
  return Algorithm::direct;
}

PackedFilters::PackedFilters(Algorithm algorithm, const Filters& filters)
    : algorithm_(algorithm),
      groups_(filters.groups),
      filters_(filters.filters),
      channels_(filters.channels),
      taps_(filters.taps) {
  if (algorithm == Algorithm::depthwise) {
    packed_ = by_tap(filters);
    return;
  }
  const ConvolutionKernels& kernels = convolution_kernels();
  const index_t side = tile_side(algorithm), taps = side ? (side + 2) * (side + 2) : taps_;
  const index_t panels = ceil_div(filters_, kernels.panel), each = channels_ * kernels.panel;
  packed_ = scratch({groups_, panels, taps, each}, DType::float32);
  float* const target = packed_.writable<float>();
  parallel_for(groups_ * panels, grain_for(16 * taps * each), [&](index_t i, index_t last) {
    for (; i < last; ++i) {
      kernels.pack_panel(target + i * (side ? 1 : taps) * each, side ? panels * each : each,
                         filters, i / panels, i % panels * kernels.panel, side);
    }
  });
}

// Products of one shape, and how far apart their operands are.
struct PackedFilters::Stack {
  index_t count, images, out;
};

void PackedFilters::multiply_stack(const Stack& stack, index_t positions,
                                   const PixelTile& whole) const {
  const ConvolutionKernels& kernels = convolution_kernels();
  const index_t depth = whole.down.taps * whole.across.taps * channels_, threads = thread_count();
  const index_t columns = whole.filters, panel = kernels.panel;
  index_t height = even_part(positions, kTilePositions, kTileRowStep);
  index_t width = even_part(columns, max(panel, kTileWeights / depth / panel * panel), panel);
  const auto tasks = [&] {
    return stack.count * ceil_div(positions, height) * ceil_div(columns, width);
  };
  const auto terms = [&] { return (height + 8) * width * (depth + 8); };
  while (threads > 1 && tasks() < 12 * threads && terms() > kLeastTaskTerms) {
    if (height > max(width, kTileRowStep) || (width == panel && height > 4 * kTileRowStep)) {
      height = round_up(ceil_div(height, 2), kTileRowStep);
    } else if (width > panel) {
      width = round_up(ceil_div(width, 2), panel);
    } else {
      break;
    }
  }
  const index_t across = ceil_div(columns, width), beside = stack.count * across;
  const index_t grain = max(1, kLeastTaskTerms / terms());
  const bool has_borders = overhangs(whole.down) || overhangs(whole.across);
  const std::vector<float> zeros(has_borders ? depth : 0);
  std::optional<ThreadRooms> rooms;
  if (has_borders) rooms.emplace(threads, kTileRowStep * depth);
  const float* const panels = packed_.data<float>();
  parallel_for(tasks(), grain, [&](index_t task, index_t last) {
    for (; task < last; ++task) {
      const index_t matrix = task % beside / across, column = task % across * width;
      const index_t corner = matrix * stack.out + column;
      PixelTile tile = whole;
      tile.images += matrix * stack.images;
      tile.first = task / beside * height;
      tile.last = min(positions, tile.first + height);
      tile.panels = panels + (matrix * round_up(columns, panel) + column) * depth;
      tile.filters = min(width, columns - column);
      tile.out += corner;
      if (tile.epilogue.bias) tile.epilogue.bias += corner;
      if (tile.epilogue.residual) tile.epilogue.residual += corner;
      tile.fetches_next = beside > 1;
      tile.zeros = zeros.data();
      tile.room = rooms ? rooms->own() : nullptr;
      kernels.multiply_pixels(tile);
    }
  });
}

bool PackedFilters::convolve(const Images& out, const Images& images, const Windows& windows,
                             const Epilogue& epilogue) const {
  if (const index_t side = tile_side(algorithm_))
    return convolve_tiles(out, images, windows, *this, side, epilogue);
  const auto& [deep, down, across] = windows.axes;
  if (algorithm_ == Algorithm::depthwise) {
    slide({SlideJob::filter, images, out, down, across, const_cast<float*>(packed_.data<float>()),
           epilogue});
    return true;
  }
  multiply_stack({groups_, channels_, filters_}, out.samples * windows.positions(),
                 {.images = images.data,
                  .pixel_stride = images.channels,
                  .channels = channels_,
                  .down = down,
                  .across = across,
                  .filters = filters_,
                  .out = out.data,
                  .out_stride = out.channels,
                  .epilogue = epilogue});
  return true;
}

void PackedFilters::multiply(float* out, const float* rows, index_t count,
                             const Epilogue& epilogue) const {
  convolve({out, count, filters_, 1, 1, true},
           {const_cast<float*>(rows), count, channels_, 1, 1, true}, {}, epilogue);
}

void PackedFilters::multiply_transforms(const TileRow& to, const TileRow& from,
                                        index_t tiles) const {
  multiply_stack({(to.side + 2) * (to.side + 2), from.plane, to.plane}, tiles,
                 {.images = from.data,
                  .pixel_stride = from.stride,
                  .channels = channels_,
                  .filters = to.stride,
                  .out = to.data,
                  .out_stride = to.stride});
}

}  // namespace widend::cpu
