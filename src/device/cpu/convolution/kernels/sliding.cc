// Depthwise convolution and max pooling, on a padded copy of a band with one channel in each lane.
#include "device/cpu/convolution/kernels/bands.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Neighbouring sums that are kept in registers. Most networks' widths are multiples of it.
constexpr index_t kNeighbours = 7;

// The windows of some rows of features, and the pixels under them.
class Slider {
 public:
  // The band's rows are those of the images if `writes_images`, and else those of the features.
  WIDEND_INLINE Slider(const SlideJob& job, const Band& band, bool writes_images, float* room)
      : job_(job), down_(job.down), across_(job.across), band_(band), of_features_(band) {
    const index_t reach = (down_.taps - 1) * down_.tap_step;
    if (writes_images) {
      const index_t above = band.row - down_.offset - reach, below = above + reach + band.rows;
      of_features_.row = ceil_div(max(above, 0), down_.step);
      of_features_.rows =
          max(0, min(down_.positions, ceil_div(max(below, 0), down_.step)) - of_features_.row);
    }
    index_t top = down_.at(of_features_.row, 0);
    index_t bottom = down_.at(of_features_.row + of_features_.rows - 1, 0) + reach + 1;
    if (writes_images) top = min(top, band.row), bottom = max(bottom, band.row + band.rows);
    of_images_ = {band.sample, band.channel, band.channels, top, bottom - top};
    left_ = min(across_.offset, 0);
    pitch_ = max(across_.size, across_.at(across_.positions - 1, across_.taps - 1) + 1) - left_;
    pixels_ = as_vectors(room);
    features_ = pixels_ + of_images_.rows * pitch_;
    for (index_t i = 0; i < down_.taps; ++i) {
      for (index_t j = 0; j < across_.taps; ++j)
        offsets_[taps_++] = i * down_.tap_step * pitch_ + j * across_.tap_step;
    }
  }

  WIDEND_INLINE void run() const {
    const bool gives_features = job_.kind == SlideJob::filter || job_.kind == SlideJob::max;
    if (job_.kind != SlideJob::spread) read_band(pixels_, job_.images, of_images_, left_, pitch_);
    if (!gives_features) read_band(features_, job_.features, of_features_, 0, across_.positions);
    switch (job_.kind) {
      case SlideJob::filter:
        across_.positions < kNeighbours ? filter<1>(across_.step)
        : across_.step == 1             ? filter<kNeighbours>(1)
                                        : filter<kNeighbours>(across_.step);
        break;
      case SlideJob::spread: return spread();
      case SlideJob::correlate: return correlate();
      case SlideJob::max: find_maxima(); break;
      case SlideJob::max_gradient: return spread_to_maxima();
    }
    write_band(job_.features, band_, features_, across_.positions, job_.epilogue);
  }

 private:
  WIDEND_INLINE float* weights_of(index_t tap) const {
    return job_.weights + tap * round_up(job_.images.channels, kMostLanes) + band_.channel;
  }
  // Where the first tap of a row's first window is.
  WIDEND_INLINE index_t corner(index_t row) const {
    return (down_.at(of_features_.row + row, 0) - of_images_.row) * pitch_ + across_.offset - left_;
  }
  WIDEND_INLINE void clear(Floats* pixels) const {
    __builtin_memset(pixels, 0, of_images_.rows * pitch_ * sizeof(Floats));
  }
  WIDEND_INLINE void write_pixels(const Images& to, const Floats* pixels) const {
    write_band(to, band_, pixels + (band_.row - of_images_.row) * pitch_ - left_, pitch_,
               job_.epilogue);
  }

  template <index_t kCount>
  WIDEND_INLINE void filter(index_t step) const {
    const index_t width = across_.positions, taps = taps_, apart = weights_of(1) - weights_of(0);
    const float* const weights = weights_of(0);
    for (index_t r = 0; r < of_features_.rows; ++r) {
      for (index_t done = 0; done < width; done += kCount) {
        const index_t x = min(done, width - kCount);
        const Floats* const window = pixels_ + corner(r) + x * step;
        Floats sums[kCount] = {};
        for (index_t tap = 0; tap < taps; ++tap) {
          const Floats weight = load<Floats>(weights + tap * apart);
          const Floats* const run = window + offsets_[tap];
          WIDEND_UNROLL
          for (index_t k = 0; k < kCount; ++k)
            sums[k] = multiply_add(weight, run[k * step], sums[k]);
        }
        WIDEND_UNROLL
        for (index_t k = 0; k < kCount; ++k) features_[r * width + x + k] = sums[k];
      }
    }
  }

  WIDEND_INLINE void spread() const {
    const index_t width = across_.positions, step = across_.step;
    clear(pixels_);
    for (index_t r = 0; r < of_features_.rows; ++r) {
      const Floats* const row = features_ + r * width;
      for (index_t tap = 0; tap < taps_; ++tap) {
        const Floats weight = load<Floats>(weights_of(tap));
        Floats* const run = pixels_ + corner(r) + offsets_[tap];
        for (index_t x = 0; x < width; ++x)
          run[x * step] = multiply_add(weight, row[x], run[x * step]);
      }
    }
    write_pixels(job_.images, pixels_);
  }

  template <index_t kCount>
  WIDEND_INLINE void correlate(index_t first) const {
    const index_t width = across_.positions, step = across_.step;
    Floats sums[kCount] = {};
    for (index_t r = 0; r < of_features_.rows; ++r) {
      const Floats* window = pixels_ + corner(r);
      for (index_t x = 0; x < width; ++x, window += step) {
        const Floats feature = features_[r * width + x];
        WIDEND_UNROLL
        for (index_t k = 0; k < kCount; ++k)
          sums[k] = multiply_add(feature, window[offsets_[first + k]], sums[k]);
      }
    }
    WIDEND_UNROLL
    for (index_t k = 0; k < kCount; ++k)
      store(weights_of(first + k), load<Floats>(weights_of(first + k)) + sums[k]);
  }
  WIDEND_INLINE void correlate() const {
    index_t tap = 0;
    for (; tap + 9 <= taps_; tap += 9) correlate<9>(tap);
    for (; tap + 4 <= taps_; tap += 4) correlate<4>(tap);
    for (; tap < taps_; ++tap) correlate<1>(tap);
  }

  // Calls visit(feature, offset of the first pixel, rows, columns) on the part of each window that
  // is inside the image.
  template <class Visit>
  WIDEND_INLINE void each_window(const Visit& visit) const {
    const WindowAxis down = down_, across = across_;
    for (index_t r = 0; r < of_features_.rows; ++r) {
      const index_t y = down.at(of_features_.row + r, 0), top = max(y, 0);
      const index_t rows = min(y + down.taps, down.size) - top;
      const index_t row = (top - of_images_.row) * pitch_ - left_;
      for (index_t p = 0; p < across.positions; ++p) {
        const index_t x = across.at(p, 0), left = max(x, 0);
        const index_t columns = min(x + across.taps, across.size) - left;
        Floats& feature = features_[r * across.positions + p];
        rows == 3 && columns == 3 ? visit(feature, row + left, 3, 3)
                                  : visit(feature, row + left, rows, columns);
      }
    }
  }

  WIDEND_INLINE void find_maxima() const {
    const index_t pitch = pitch_;
    each_window([&](Floats& feature, index_t at, index_t rows, index_t columns)
                    __attribute__((always_inline)) {
                      Floats best = pixels_[at];
                      LaneMask unordered{};
                      for (index_t i = 0; i < rows; ++i) {
                        for (index_t j = 0; j < columns; ++j) {
                          const Floats x = pixels_[at + i * pitch + j];
                          best = x > best ? x : best;
                          unordered |= x != x;
                        }
                      }
                      feature = unordered != 0 ? in_every_lane(__builtin_nanf("")) : best;
                    });
  }

  WIDEND_INLINE void spread_to_maxima() const {
    const index_t pitch = pitch_;
    Floats* const sums = features_ + of_features_.rows * across_.positions;
    clear(sums);
    each_window([&](const Floats& feature, index_t at, index_t rows, index_t columns)
                    __attribute__((always_inline)) {
                      Floats best = pixels_[at];
                      for (index_t i = 0; i < rows; ++i) {
                        for (index_t j = 0; j < columns; ++j) {
                          const Floats x = pixels_[at + i * pitch + j];
                          best = ((x > best) | (x != x)) ? x : best;
                        }
                      }
                      LaneMask unclaimed = bits_as<LaneMask>(feature);
                      for (index_t i = 0; i < rows; ++i) {
                        for (index_t j = 0; j < columns; ++j) {
                          const Floats x = pixels_[at + i * pitch + j];
                          const LaneMask wins = (x == best) | (x != x);
                          sums[at + i * pitch + j] += bits_as<Floats>(unclaimed & wins);
                          unclaimed &= ~wins;
                        }
                      }
                    });
    Images gradient = job_.images;
    gradient.data = job_.gradient;
    write_pixels(gradient, sums);
  }

  const SlideJob& job_;
  const WindowAxis &down_, &across_;
  const Band band_;
  Band of_features_, of_images_;
  index_t left_, pitch_, taps_ = 0, offsets_[kMostSlidingTaps];
  Floats *pixels_, *features_;
};

}  // namespace

void slide(const SlideJob& job, const Band& band, float* room) {
  const bool writes_images = job.kind == SlideJob::spread || job.kind == SlideJob::max_gradient;
  for (index_t done = 0; done < band.channels; done += kFloatLanes) {
    Band own = band;
    own.channel += done;
    own.channels = min(kFloatLanes, band.channels - done);
    Slider(job, own, writes_images, room).run();
  }
}

}  // namespace widend::cpu::WIDEND_ISA
