// Which algorithm takes a float32 convolution of images whose channels come first.
#include "device/cpu/convolution/sliding.h"
#include "device/cpu/convolution/spreading.h"
#include "device/cpu/convolution/weight_gradient.h"
#include "device/cpu/convolution/winograd.h"
#include "device/cpu/products.h"
#include "device/cpu/tiling.h"

namespace widend::cpu {
namespace {

constexpr auto kPixels = &WindowAxis::size, kPositions = &WindowAxis::positions;

bool suits_kernels(const Array& images, const Array& weights, const Windows& windows) {
  return images.dtype() == DType::float32 && images.size() > 0 && weights.size() > 0 &&
         windows.positions() > 0 && windows.size() > 0;
}

// With fewer channels, most lanes would idle.
bool is_depthwise(const Filters& filters, const Windows& windows) {
  return filters.filters == 1 && filters.channels == 1 && filters.groups >= 8 && can_slide(windows);
}

const float* floats_of(const Array& array) { return array ? array.data<float>() : nullptr; }

// Where the larger tiles decline, the smaller may not.
bool convolve_packed(const Array& out, const Array& images, const Windows& windows,
                     const Filters& filters, const Array& bias) {
  const auto run = [&](Algorithm algorithm) {
    return PackedFilters(algorithm, filters)
        .convolve(as_images(out, windows, kPositions), as_images(images, windows, kPixels), windows,
                  {floats_of(bias)});
  };
  if (is_depthwise(filters, windows)) return run(Algorithm::depthwise);
  const index_t side = winograd_side(filters, windows, out.shape()[0], false);
  return (side == 4 && run(Algorithm::winograd4)) || (side > 0 && run(Algorithm::winograd2));
}

// The direct sums would need the filters transposed. Where those are much larger than the images,
// it is quicker to pack them, and move the images' channels.
bool convolve_moved(const Array& out, const Array& images, const Windows& windows,
                    const Filters& filters, const Array& bias) {
  if (filters.groups > 1 || filters.taps == 1 || filters.taps > kMostPixelTaps ||
      filters.taps * filters.channels > kDeepestInFloat ||
      filters.filters * filters.channels * filters.taps < 4 * (out.size() + images.size())) {
    return false;
  }
  const auto moved = [](const Array& x) {
    return scratch(Shape{x.shape()[0]} + x.shape().slice(2) + Shape{x.shape()[1]}, DType::float32);
  };
  const Array from = moved(images), to = moved(out);
  from.writable(), to.writable();
  transpose_samples(from, images, filters.channels);
  PackedFilters(Algorithm::direct, filters)
      .convolve(as_images(to, windows, kPositions, true), as_images(from, windows, kPixels, true),
                windows, {floats_of(bias)});
  transpose_samples(out, to, windows.positions());
  return true;
}

Filters filters_of(const Array& matrices, const Windows& windows) {
  const Shape& shape = matrices.shape();
  return as_filters(matrices.reshaped({shape[0] * shape[1], shape[2]}), shape[0], windows.taps());
}

}  // namespace

bool CpuDevice::convolve(const Array& out, const ConvolutionJob& job) {
  if (!suits_kernels(job.images, job.matrices, job.from)) return false;
  const Filters filters = filters_of(job.matrices, job.from);
  const bool is_whole = job.to.size() == job.to.positions();
  if (is_whole && convolve_packed(out, job.images, job.from, filters, job.bias)) return true;
  return filters.filters > 1 && multiply_patches(out, job);
}

bool CpuDevice::deconvolve(const Array& images, const Windows& windows, const Array& features,
                           const Array& matrices, const Array& bias) {
  if (!suits_kernels(features, matrices, windows) || !is_planar(windows)) return false;
  const Filters filters = filters_of(matrices, windows);
  const auto& [deep, down, across] = windows.axes;
  if (down.step == 1 && across.step == 1 &&
      (convolve_packed(images, features, transposed(windows), transposed(filters), bias) ||
       convolve_moved(images, features, transposed(windows), transposed(filters), bias))) {
    return true;
  }
  const Images to = as_images(images, windows, kPixels);
  const Images from = as_images(features, windows, kPositions);
  if (is_depthwise(filters, windows)) {
    const Array weights = by_tap(filters);
    slide({SlideJob::spread, to, from, down, across, weights.writable<float>(), {floats_of(bias)}});
    return true;
  }
  if (!suits_spreading(filters, windows, to.samples)) return false;
  spread_windows(to, from, windows, filters, floats_of(bias));
  return true;
}

bool CpuDevice::correlate(const Array& matrices, const Array& images, const Windows& windows,
                          const Array& features) {
  if (!suits_kernels(images, matrices, windows)) return false;
  readable(features);
  const Filters filters = filters_of(matrices, windows);
  const Images pixels = as_images(images, windows, kPixels);
  const Images positions = as_images(features, windows, kPositions);
  if (is_depthwise(filters, windows))
    return correlate_channels(matrices, pixels, positions, windows), true;
  if (filters.filters == 1 && filters.channels == 1) return false;
  for (index_t side = winograd_side(filters, windows, pixels.samples, false); side > 0; side -= 2) {
    if (correlate_tiles(matrices, pixels, positions, windows, side)) return true;
  }
  correlate_directly(matrices, images, windows, features);
  return true;
}

}  // namespace widend::cpu
