// The hot loops of float32 convolutions whose vectors run along the channels. Like those of
// device/cpu/kernels.h, they are compiled for each instruction set, and each runs on one thread.
#pragma once

#include <limits>

#include "device/convolution.h"

namespace widend::cpu {

// No instruction set has more lanes, so scratch memory is sized by this.
inline constexpr index_t kMostLanes = 16;

// (samples, channels, height, width), or the same with the channels last.
struct Images {
  float* data;
  index_t samples, channels, height, width;
  bool channels_last;
};

// What is done to each sum before it is stored: clamp(sum + bias + residual).
struct Epilogue {
  const float* bias = nullptr;      // One for each filter.
  const float* residual = nullptr;  // Laid out as the result, whose channels must then be last.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

// Tap t of a filter's channel is at data[filter * filter_stride + channel * channel_stride + t],
// in each of the groups, which follow one another.
struct Filters {
  const float* data;
  index_t groups, filters, channels, taps, filter_stride, channel_stride;
  bool is_flipped = false;       // Whether the taps are taken in reverse.
  const float* scale = nullptr;  // A factor for each filter of every group.
};

// Some channels and rows of one sample.
struct Band {
  index_t sample, channel, channels, row, rows;
};

// Windows that slide over each channel alone.
struct SlideJob {
  enum Kind {
    filter,        // features = the weighted sums of the images' windows.
    spread,        // images = its transpose. The band's rows are those of the images.
    correlate,     // weights += the windows, weighted by the features.
    max,           // features = the largest of each window.
    max_gradient,  // Like `spread`, into `gradient`: each feature goes to its first maximum.
  };

  Kind kind;
  Images images, features;
  WindowAxis down, across;
  float* weights;  // (taps, channels rounded up to kMostLanes).
  Epilogue epilogue;
  float* gradient;
};

inline constexpr index_t kMostSlidingTaps = 256;

// Positions [first, last) of all samples, for some panels of one group's packed filters.
struct PixelTile {
  const float* images;  // At the group's first channel.
  index_t pixel_stride, channels;
  WindowAxis down, across;
  index_t first, last;
  const float* panels;
  index_t filters;
  float* out;  // At position 0 and the tile's first filter, as are the epilogue's arrays.
  index_t out_stride;
  Epilogue epilogue;
  bool fetches_next;   // Whether the panels that follow these are wanted next.
  const float* zeros;  // As many as a window has elements.
  float* room;         // For six windows.
};

inline constexpr index_t kMostPixelTaps = 128;

// Winograd's transforms of a row of tiles, whose results have `side` x `side` pixels. Element p of
// tile t's transform is at data[p * plane + t * stride + channel].
struct TileRow {
  index_t side;
  float* data;
  index_t plane, stride;
};

struct ConvolutionKernels {
  index_t lanes, panel;  // The floats of a vector, and the filters that are packed side by side.

  // One panel, as (taps, channels, panel). With a `side`, it is Winograd's transform instead, whose
  // elements take the taps' place. Those are `tap_stride` apart.
  void (*pack_panel)(float* to, index_t tap_stride, const Filters& filters, index_t group,
                     index_t first, index_t side);
  void (*multiply_pixels)(const PixelTile& tile);
  void (*slide)(const SlideJob& job, const Band& band, float* room);

  // `band.row` is the first row that the tiles read, and `left` the first column. It returns false
  // if rounding would carry some pixels into windows whose own are far smaller.
  bool (*transform_images)(const TileRow& to, const Images& from, const Band& band, index_t left,
                           index_t tiles, float* room);
  void (*transform_features)(const TileRow& to, const Images& from, const Band& band, float* room);

  // These two return whether all of their results are finite. The second also requires that no tap
  // is far smaller than another.
  bool (*restore_features)(const Images& to, const Band& band, const TileRow& from,
                           const Epilogue& epilogue, float* room);
  bool (*restore_filter)(float* to, const TileRow& from, index_t channels);
};

const ConvolutionKernels& convolution_kernels();

}  // namespace widend::cpu
