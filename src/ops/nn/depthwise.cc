#include "ops/nn/depthwise.h"

#include "device/elements.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// A block is up to kBlock positions: a piece of one row, or several whole rows.
constexpr index_t kBlock = 1024;
constexpr index_t kLanes = 16;
constexpr index_t kLongestPatch = 8 * kBlock;

// The pixels under a block, for one channel and one tap in depth, copied with their zero border.
// The copy has a plane for each offset within a stride. A tap then reads all of the block's
// positions as one contiguous run, which also takes in a few idle positions at the end of each row.
template <class T>
struct Patch {
  using Real = Compute<T>;

  Windows windows;
  index_t columns, rows, pitch, height;

  static index_t reach(const WindowAxis& axis) {
    return (axis.taps - 1) * std::abs(axis.tap_step) / axis.step;
  }
  explicit Patch(const Windows& all) : windows(all) {
    const auto& [deep, down, across] = windows.axes;
    columns = min(across.positions, kBlock);
    pitch = columns + reach(across);
    rows = min(down.positions, max(1, kBlock / pitch));
    height = rows + reach(down);
  }
  index_t size() const { return windows.axes[1].step * windows.axes[2].step * height * pitch; }
  index_t length() const { return round_up((rows - 1) * pitch + columns, kLanes); }
  index_t blocks() const {
    const auto& [deep, down, across] = windows.axes;
    return deep.positions * ceil_div(down.positions, rows) * ceil_div(across.positions, columns);
  }

  struct Block {
    index_t z, y, x, rows, columns;
  };
  Block block(index_t number) const {
    const auto& [deep, down, across] = windows.axes;
    const index_t wide = ceil_div(across.positions, columns), high = ceil_div(down.positions, rows);
    const index_t y = number / wide % high * rows, x = number % wide * columns;
    return {number / wide / high, y, x, min(rows, down.positions - y),
            min(columns, across.positions - x)};
  }

  static index_t first_tap(const WindowAxis& axis) { return axis.tap_step < 0 ? axis.taps - 1 : 0; }
  void copy(Real* patch, const T* plane, const Block& at) const {
    const auto& [deep, down, across] = windows.axes;
    std::fill_n(patch, size() + kLanes, Real(0));
    for (index_t j = 0; j < across.step; ++j) {
      const index_t left = across.at(at.x, first_tap(across)) + j, step = across.step;
      const index_t low = ceil_div(max(-left, 0), step),
                    high = min(pitch, ceil_div(max(across.size - left, 0), step));
      for (index_t i = 0; i < down.step; ++i) {
        for (index_t r = 0; r < height; ++r) {
          const index_t y = down.at(at.y + r, first_tap(down)) + i;
          if (!down.holds(y)) continue;
          Real* __restrict row = patch + ((i * step + j) * height + r) * pitch;
          const T* __restrict pixels = plane + y * across.size;
          if (step == 1) {
            for (index_t x = low; x < high; ++x) row[x] = cast<Real>(pixels[left + x]);
          } else {
            for (index_t x = low; x < high; ++x) row[x] = cast<Real>(pixels[left + x * step]);
          }
        }
      }
    }
  }

  // Calls visit(tap, run) for each tap of one channel's windows at a block.
  template <class Visit>
  void for_each_tap(const T* channel, const Block& at, const Visit& visit) const {
    const auto& [deep, down, across] = windows.axes;
    Real patch[kLongestPatch + kLanes];
    for (index_t k = 0, tap = 0; k < deep.taps; ++k) {
      const index_t z = deep.at(at.z, k);
      deep.holds(z) ? copy(patch, channel + z * down.size * across.size, at)
                    : void(std::fill_n(patch, size() + kLanes, Real(0)));
      for (index_t i = 0; i < down.taps; ++i) {
        const index_t y = (i - first_tap(down)) * down.tap_step;
        for (index_t j = 0; j < across.taps; ++j) {
          const index_t x = (j - first_tap(across)) * across.tap_step;
          const index_t plane = y % down.step * across.step + x % across.step;
          visit(tap++, patch + (plane * height + y / down.step) * pitch + x / across.step);
        }
      }
    }
  }
};

template <class T>
struct FilterBlock {
  using Real = Compute<T>;

  Patch<T> patch;
  Windows to;
  T* out;
  const T* images;
  const Real* weights;
  Reader bias;
  index_t groups, channels;

  void operator()(index_t item) const {
    const index_t plane = item / patch.blocks(), group = plane % groups, length = patch.length();
    const auto at = patch.block(item % patch.blocks());
    Real sums[kBlock + kLanes];
    std::fill_n(sums, length, Real(0));
    for (index_t c = 0; c < channels; ++c) {
      const Real* own = weights + (group * channels + c) * patch.windows.taps();
      patch.for_each_tap(images + (plane * channels + c) * patch.windows.size(), at,
                         [&](index_t tap, const Real* run) {
                           const Real weight = own[tap];
                           for (index_t i = 0; i < length; ++i) sums[i] += weight * run[i];
                         });
    }
    const auto& [deep, down, across] = to.axes;
    const auto added = static_cast<Real>(bias ? bias.get(group) : -0.0);
    for (index_t r = 0; r < at.rows; ++r) {
      const index_t line =
          (plane * deep.size + deep.at(at.z, 0)) * down.size + down.at(at.y + r, 0);
      T* __restrict row = out + line * across.size + across.at(at.x, 0);
      for (index_t x = 0; x < at.columns; ++x)
        row[x * across.step] = cast<T>(sums[r * patch.pitch + x] + added);
    }
  }
};

// An item adds up one group's products for some of the samples' blocks.
template <class T>
struct FeatureBlocks {
  using Real = Compute<T>;

  Patch<T> patch;
  double* totals;
  const T *images, *features;
  index_t groups, blocks, each;

  void operator()(index_t item) const {
    const auto& [deep, down, across] = patch.windows.axes;
    double* own = totals + item * patch.windows.taps();
    std::fill_n(own, patch.windows.taps(), 0.0);
    const index_t first = item / groups * each, length = patch.length();
    for (index_t b = first; b < min(blocks, first + each); ++b) {
      const index_t plane = b / patch.blocks() * groups + item % groups;
      const auto at = patch.block(b % patch.blocks());
      // An idle position must add nothing, even if the pixel there is infinite.
      Real values[kBlock + kLanes], used[kBlock + kLanes];
      std::fill_n(values, length, Real(0));
      std::fill_n(used, length, Real(0));
      for (index_t r = 0; r < at.rows; ++r) {
        const T* row = features + ((plane * deep.positions + at.z) * down.positions + at.y + r) *
                                      across.positions;
        for (index_t x = 0; x < at.columns; ++x) {
          values[r * patch.pitch + x] = cast<Real>(row[at.x + x]);
          used[r * patch.pitch + x] = 1;
        }
      }
      patch.for_each_tap(images + plane * patch.windows.size(), at,
                         [&](index_t tap, const Real* run) {
                           Real products[kBlock + kLanes], lanes[kLanes] = {};
                           for (index_t i = 0; i < length; ++i) {
                             const Real product = values[i] * run[i];
                             products[i] = used[i] != 0 ? product : 0;
                           }
                           for (index_t i = 0; i < length; i += kLanes) {
                             for (index_t k = 0; k < kLanes; ++k) lanes[k] += products[i + k];
                           }
                           double sum = 0;
                           for (const Real lane : lanes) sum += lane;
                           own[tap] += sum;
                         });
    }
  }
};

}  // namespace

bool slides_along_rows(const Device& device, const Windows& from) {
  const auto modest = [](const WindowAxis& axis) {
    return axis.positions > 0 && axis.taps > 0 && axis.step < kBlock && axis.taps < kBlock &&
           std::abs(axis.tap_step) < kBlock;
  };
  return device.type == DeviceType::cpu && std::ranges::all_of(from.axes, modest) &&
         Patch<float>(from).size() <= kLongestPatch;
}

void slide_filters(const Array& out, const Windows& to, const Array& images, const Windows& from,
                   const Array& weights, const Array& bias) {
  const index_t groups = weights.shape()[0], channels = images.shape()[1] / groups;
  with_type_among<Types::floats>(out.dtype(), [&]<class T>() {
    const FilterBlock<T> job{Patch<T>(from),
                             to,
                             const_cast<T*>(out.data<T>()),
                             images.data<T>(),
                             weights.data<Compute<T>>(),
                             bias ? Reader(bias) : Reader(),
                             groups,
                             channels};
    cpu::for_each(images.shape()[0] * groups * job.patch.blocks(), job,
                  job.patch.length() * weights.shape()[2]);
  });
}

Array slide_features(const Array& images, const Windows& windows, const Array& features) {
  const index_t groups = images.shape()[1], taps = windows.taps();
  const Array result = Array::uninitialized({groups, taps}, DType::float64, images.context());
  with_type_among<Types::floats>(images.dtype(), [&]<class T>() {
    const Patch<T> patch(windows);
    const index_t blocks = images.shape()[0] * patch.blocks(), each = max(taps, 64),
                  parts = ceil_div(blocks, each);
    const Array totals = empty_like(result, {1, parts, groups * taps});
    cpu::for_each(parts * groups,
                  FeatureBlocks<T>{patch, totals.writable<double>(), images.data<T>(),
                                   features.data<T>(), groups, blocks, each},
                  each * patch.length() * taps);
    device_of(result).sum(result, totals);
  });
  return result;
}

}  // namespace widend
