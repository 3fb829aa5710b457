// Changing the colours of RGB images. Each call draws its factors once, on the host.
#include <cmath>

#include "ops/common/reduction.h"
#include "ops/image/images.h"
#include "ops/random/box_muller.h"

namespace widend {
namespace {

// The share of red, green and blue in grey, from ITU-R BT.601.
constexpr double kLuma[3] = {0.299, 0.587, 0.114};

// ImageNet's principal components of colour, as columns, and their eigenvalues (Krizhevsky et al.).
constexpr double kComponents[3][3] = {
    {-0.5675, 0.7192, 0.4009}, {-0.5808, -0.0045, -0.8140}, {-0.5836, -0.6948, 0.4203}};
constexpr double kEigenvalues[3] = {55.46, 4.794, 1.148};

// Integers saturate and truncate. The margin keeps a rounding error from costing a whole level.
WIDEND_INLINE double whole_pixel(PixelRange range, double x) {
  return range.clamped(x + std::copysign(1e-6, x));
}

struct PixelWriter {
  Writer out;
  PixelRange range;
  bool whole;

  explicit PixelWriter(const Array& array)
      : out(array), range(array.dtype()), whole(!is_float(array.dtype())) {}

  WIDEND_INLINE void set(index_t i, double x) const {
    out.set(i, whole ? whole_pixel(range, x) : x);
  }
};

// A Reader and a PixelWriter for a dtype that is common enough to get loops in vectors.
template <class T>
struct TypedPixels {
  T* data;
  PixelRange range;

  WIDEND_INLINE double get(index_t i) const { return data[i]; }
  WIDEND_INLINE void set(index_t i, double x) const {
    data[i] = static_cast<T>(std::is_integral_v<T> ? whole_pixel(range, x) : x);
  }
};

// Calls `body(reader, writer)` with the fastest pair for the dtype of both arrays.
template <class Body>
void with_pixels(const Array& out, const Array& data, const Body& body) {
  const auto typed = [&]<class T>() {
    const PixelRange range(out.dtype());
    body(TypedPixels<const T>{data.data<T>(), range}, TypedPixels<T>{out.writable<T>(), range});
  };
  if (out.dtype() == DType::uint8) return typed.template operator()<std::uint8_t>();
  if (out.dtype() == DType::float32) return typed.template operator()<float>();
  body(Reader(data), PixelWriter(out));
}

// pixel -> gain * pixel + shift + into * (from . pixel), where the last pixel may be the image's
// mean.
struct ColorMap {
  double gain = 1, shift[3] = {}, into[3] = {}, from[3] = {};
  bool mixes = false;
};

template <index_t kChannels, class In, class Out>
struct MapColor {
  ColorMap map;
  index_t pixels;
  const double* means;  // If not null, of each image's channels.
  In in;
  Out out;

  WIDEND_INLINE void operator()(index_t image, index_t pixel) const {
    const index_t first = (image * pixels + pixel) * kChannels;
    double x[kChannels], grey = 0;
    WIDEND_UNROLL
    for (index_t c = 0; c < kChannels; ++c) {
      x[c] = in.get(first + c);
      grey += map.from[c] * (means ? means[image * kChannels + c] : x[c]);
    }
    WIDEND_UNROLL
    for (index_t c = 0; c < kChannels; ++c)
      out.set(first + c, map.gain * x[c] + map.shift[c] + map.into[c] * (map.mixes ? grey : 0));
  }
};

struct Recolor {
  ColorMap map;
  index_t channels = 1;  // That make a pixel: 3, or 1 if all are treated alike.
  bool of_mean = false;

  static void declare(Schema<Recolor>& op) {
    op.name("_recolor").composed_gradient().input("data", "");
  }
  Spec infer(const Spec& data) const { return data; }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    const index_t images = Images::of(data.spec()).count, pixels = data.size() / images / channels;
    const Array means =
        of_mean ? real_sums(data.reshaped({images, pixels, channels}), {images, 1, channels}) /
                      static_cast<double>(pixels)
                : Array();
    with_pixels(out, data, [&]<class In, class Out>(const In& from, const Out& to) {
      const auto with = [&]<index_t kChannels>() {
        const index_t rows = of_mean ? images : 1, columns = images * pixels / rows;
        for_each_in_rows(device, rows, columns,
                         MapColor<kChannels, In, Out>{
                             map, columns, means ? means.data<double>() : nullptr, from, to});
      };
      channels == 1 ? with.template operator()<1>() : with.template operator()<3>();
    });
  }
  Gradients gradient(const Backward& b) const {
    if (map.gain == 1 && !map.mixes) return {b.dy};
    Recolor transposed = *this;
    std::swap(transposed.map.into, transposed.map.from);
    std::ranges::fill(transposed.map.shift, 0);
    return {call(transposed, {b.dy})};
  }
};

// A turn of hue keeps a pixel's highest and lowest values. A channel has the highest within a sixth
// of a turn from its own hue, and falls to the lowest over the next sixth.
template <class In, class Out>
struct TurnPixel {
  double sixths;  // Of a full turn, from 0 to 6.
  In in;
  Out out;

  WIDEND_INLINE void operator()(index_t i) const {
    const double x[3] = {in.get(3 * i), in.get(3 * i + 1), in.get(3 * i + 2)};
    double high = x[0], low = x[0], tilt = x[1] - x[2], hue = 0;
    WIDEND_UNROLL
    for (int c = 1; c < 3; ++c) {
      const bool is_higher = x[c] > high;
      tilt = is_higher ? x[(c + 1) % 3] - x[(c + 2) % 3] : tilt;
      hue = is_higher ? 2 * c : hue;
      high = is_higher ? x[c] : high;
      low = x[c] < low ? x[c] : low;
    }
    const double spread = high - low, turned = hue + sixths + tilt / spread;
    WIDEND_UNROLL
    for (int c = 0; c < 3; ++c) {
      const double distance = turned - 2 * c;
      const double share = 2 - std::fabs(distance - 6 * std::rint(distance * (1. / 6)));
      out.set(3 * i + c, spread == 0 ? x[c]
                                     : low + spread * (share < 0   ? 0
                                                       : share > 1 ? 1
                                                                   : share));
    }
  }
};

// Each channel is low + by_spread * (high - low) + by_tilt * (the difference of the two channels
// after the highest), with factors that are constant nearby.
struct TurnPixelBackward {
  double sixths;
  Reader in, dy;
  PixelWriter out;

  WIDEND_INLINE void operator()(index_t i) const {
    const double x[3] = {in.get(3 * i), in.get(3 * i + 1), in.get(3 * i + 2)};
    int high = 0, low = 0;
    for (int c = 1; c < 3; ++c) {
      if (x[c] > x[high]) high = c;
      if (x[c] < x[low]) low = c;
    }
    const int next = (high + 1) % 3, last = (high + 2) % 3;
    const double spread = x[high] - x[low], tilt = x[next] - x[last];
    double result[3] = {};
    for (int c = 0; c < 3; ++c) {
      if (spread == 0) {
        result[c] = dy.get(3 * i + c);
        continue;
      }
      // The new hue's distance from this channel's own, in [-3, 3), is offset + tilt / spread.
      double offset = 2 * (high - c) + sixths;
      offset -= 6 * std::floor((offset + tilt / spread + 3) / 6);
      const double distance = offset + tilt / spread, away = std::fabs(distance);
      const double by_tilt = away <= 1 || away >= 2 ? 0 : distance < 0 ? 1 : -1;
      const double by_spread = away <= 1 ? 1 : away >= 2 ? 0 : 2 + by_tilt * offset;
      const double g = dy.get(3 * i + c);
      result[low] += g * (1 - by_spread);
      result[high] += g * by_spread;
      result[next] += g * by_tilt;
      result[last] -= g * by_tilt;
    }
    for (int c = 0; c < 3; ++c) out.set(3 * i + c, result[c]);
  }
};

struct TurnHue {
  double sixths = 0;

  static void declare(Schema<TurnHue>& op) { op.name("_turn_hue").input("data", "").kept(); }
  Spec infer(const Spec& data) const { return data; }
  void forward(Device& device, const Array& out, const Array& data) const {
    with_pixels(out, data, [&]<class In, class Out>(const In& from, const Out& to) {
      for_each(device, out.size() / 3, TurnPixel<In, Out>{sixths, from, to}, 64);
    });
  }
  Gradients gradient(const Backward& b) const {
    const Array x = b.input(0), dx = empty_like(x, x.shape());
    for_each_scalar(device_of(x), x.size() / 3,
                    TurnPixelBackward{sixths, Reader(x), Reader(b.dy), PixelWriter(dx)});
    return {dx};
  }
};

enum class Adjustment { brightness, contrast, saturation, hue };

bool is_grey(const Array& images) { return Images::of(images.spec()).channels == 1; }

Array adjusted(const Array& images, Adjustment what, double factor) {
  if (what == Adjustment::brightness) return call(Recolor{{factor}}, {images});
  const bool grey = is_grey(images);
  if (grey && what != Adjustment::contrast) return call(Recolor{}, {images});
  if (what == Adjustment::hue) {
    const double turn = factor - std::floor(factor);
    return turn == 0 ? call(Recolor{}, {images}) : call(TurnHue{6 * turn}, {images});
  }
  Recolor blend{{.gain = factor, .mixes = true}, grey ? 1 : 3, what == Adjustment::contrast};
  for (int c = 0; c < 3; ++c) {
    blend.map.into[c] = 1 - factor;
    blend.map.from[c] = grey ? 1 : kLuma[c];
  }
  return call(blend, {images});
}

Array relit(const Array& images, const std::vector<double>& alpha) {
  if (is_grey(images)) return call(Recolor{}, {images});
  Recolor light{{}, 3};
  for (int c = 0; c < 3; ++c) {
    for (int k = 0; k < 3; ++k)
      light.map.shift[c] += kComponents[c][k] * kEigenvalues[k] * alpha[k];
  }
  return call(light, {images});
}

template <class Op>
void describe_coloring(Schema<Op>& op, const char* name, const char* doc, bool random = true) {
  op.name(cat("image.", name).c_str()).composite();
  op.doc(cat(doc, " Integers saturate and truncate.", random ? " A batch shares one draw." : "")
             .c_str());
  op.input("data", kImagesDoc);
}

Spec colored(const Spec& data, bool any_channels = false) {
  const index_t channels = Images::of(data).channels;
  require_pixel_dtype(data.dtype);
  if (!any_channels && channels != 1 && channels != 3) {
    fail(ErrorKind::value, "`data` has shape ", data.shape, ", but must have 1 or 3 channels");
  }
  return {data.shape, data.dtype};
}

void require_finite(double value, const char* name, bool may_be_negative = false) {
  if (!std::isfinite(value) || (value < 0 && !may_be_negative)) {
    fail(ErrorKind::value, "`", name, "` must be finite", may_be_negative ? "" : " and at least 0",
         ", not ", value);
  }
}

template <Adjustment kWhat>
struct RandomAdjustment {
  double min_factor = 0, max_factor = 0;

  static void declare(Schema<RandomAdjustment>& op) {
    constexpr const char* kTexts[][2] = {
        {"random_brightness", "Multiplies images by a uniform random factor."},
        {"random_contrast",
         "Scales pixels' distance from their image's mean grey by a uniform random factor."},
        {"random_saturation",
         "Scales pixels' distance from their own grey by a uniform random factor."},
        {"random_hue", "Turns the hue by a uniform random factor of a full circle."}};
    describe_coloring(op, kTexts[static_cast<int>(kWhat)][0], kTexts[static_cast<int>(kWhat)][1]);
    op.param("min_factor", &RandomAdjustment::min_factor, "The lowest factor.").required();
    op.param("max_factor", &RandomAdjustment::max_factor, "The highest factor.").required();
  }
  Spec infer(const Spec& data) const {
    require_finite(min_factor, "min_factor", kWhat == Adjustment::hue);
    require_finite(max_factor, "max_factor", kWhat == Adjustment::hue);
    if (min_factor > max_factor) {
      fail(ErrorKind::value, "`min_factor` ", min_factor, " is above `max_factor` ", max_factor);
    }
    return colored(data, kWhat == Adjustment::brightness);
  }
  Array compute(Device&, const Array& data) const {
    return adjusted(data, kWhat, std::lerp(min_factor, max_factor, draw_unit()));
  }
};

struct RandomColorJitter {
  double brightness = 0, contrast = 0, saturation = 0, hue = 0;

  static void declare(Schema<RandomColorJitter>& op) {
    describe_coloring(op, "random_color_jitter",
                      "Changes brightness, contrast, saturation and hue, in a random order.");
    constexpr const char* kFactor = "Its factor is uniform within this distance of 1.";
    op.param("brightness", &RandomColorJitter::brightness, kFactor).required();
    op.param("contrast", &RandomColorJitter::contrast, kFactor).required();
    op.param("saturation", &RandomColorJitter::saturation, kFactor).required();
    op.param("hue", &RandomColorJitter::hue, "The most that it turns either way, in full circles.")
        .required();
  }
  Spec infer(const Spec& data) const {
    require_finite(brightness, "brightness");
    require_finite(contrast, "contrast");
    require_finite(saturation, "saturation");
    require_finite(hue, "hue");
    return colored(data);
  }
  Array compute(Device&, const Array& data) const {
    const double reach[] = {brightness, contrast, saturation, hue};
    int order[] = {0, 1, 2, 3};
    for (int i = 3; i > 0; --i) std::swap(order[i], order[static_cast<int>(draw_unit() * (i + 1))]);
    Array images = data;
    for (int step : order) {
      if (reach[step] == 0) continue;
      const auto what = static_cast<Adjustment>(step);
      const double change = reach[step] * (2 * draw_unit() - 1);
      images = adjusted(images, what, what == Adjustment::hue ? change : 1 + change);
    }
    return images.is(data) ? call(Recolor{}, {data}) : images;
  }
};

struct AdjustLighting {
  std::vector<double> alpha;

  static void declare(Schema<AdjustLighting>& op) {
    describe_coloring(op, "adjust_lighting",
                      "Adds multiples of ImageNet's principal colours, for pixels from 0 to 255.",
                      false);
    op.param("alpha", &AdjustLighting::alpha, "The multiple of each of the three.").required();
  }
  Spec infer(const Spec& data) const {
    if (alpha.size() != 3)
      fail(ErrorKind::value, "`alpha` must have 3 entries, not ", alpha.size());
    for (double entry : alpha) require_finite(entry, "alpha", true);
    return colored(data);
  }
  Array compute(Device&, const Array& data) const { return relit(data, alpha); }
};

struct RandomLighting {
  double alpha_std = 0.05;

  static void declare(Schema<RandomLighting>& op) {
    describe_coloring(op, "random_lighting", "`adjust_lighting` with a normal random `alpha`.");
    op.param("alpha_std", &RandomLighting::alpha_std, "The standard deviation of `alpha`.");
  }
  Spec infer(const Spec& data) const {
    require_finite(alpha_std, "alpha_std");
    return colored(data);
  }
  Array compute(Device&, const Array& data) const {
    const RandomStream stream = reserve_random(3);
    std::vector<double> alpha;
    for (index_t k = 0; k < 3; ++k) {
      alpha.push_back(alpha_std * box_muller(stream[k].pair(0), stream[k].pair(1)).first);
    }
    return relit(data, alpha);
  }
};

}  // namespace

WIDEND_REGISTER(RandomAdjustment<Adjustment::brightness>, RandomAdjustment<Adjustment::contrast>,
                RandomAdjustment<Adjustment::saturation>, RandomAdjustment<Adjustment::hue>,
                RandomColorJitter, AdjustLighting, RandomLighting);

}  // namespace widend
