// Layers that resize (batch, channels, height, width) to a size that the caller chooses.
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/launch.h"
#include "ops/image/resample.h"

namespace widend {
namespace {

// `Op::size` gives the result's height and width, and `Op::filter` its pixels.
template <class Op>
struct PlaneResizing {
  static constexpr const char* kDataDoc =
      "The input images, of shape (batch, channels, height, width) and a float dtype.";

  const Op& self() const { return static_cast<const Op&>(*this); }
  static Shape planes(const Shape& shape) {
    return {shape.slice(0, 2).size(), shape[2], shape[3], 1};
  }
  Spec infer(Specs in) const {
    const Shape& shape = in[0].shape;
    require_rank(in[0], "data", 4, 4);
    require_dtype(Types::floats, in[0].dtype, "data");
    if (shape[2] == 0 || shape[3] == 0) {
      fail(ErrorKind::value, "`data` of shape ", shape, " has no pixels");
    }
    return {shape.slice(0, 2) + self().size(in), in[0].dtype};
  }
  void forward(Device&, const Array& out, Arrays in) const {
    resample(out.reshaped(planes(out.shape())), in[0].reshaped(planes(in[0].shape())),
             self().filter());
  }
  Gradients gradient(const Backward& b) const {
    const Shape &from = b.spec(0).shape, &to = b.dy.shape();
    Gradients gradients(b.inputs());
    if (b.wants(0)) {
      gradients[0] = resample_gradient(b.dy, from, planes(from), to[2], to[3], self().filter());
    }
    return gradients;
  }
};

struct AdaptiveAvgPooling : PlaneResizing<AdaptiveAvgPooling> {
  Shape output_size;

  static void declare(Schema<AdaptiveAvgPooling>& op) {
    op.name("contrib.AdaptiveAvgPooling2D")
        .composed_gradient()
        .doc(
            "Average pooling to a given size. Along an axis that goes from n to m, window i is "
            "from "
            "floor(i * n / m) up to ceil((i + 1) * n / m).");
    op.input("data", kDataDoc);
    op.param("output_size", &AdaptiveAvgPooling::output_size,
             "The result's (height, width), or one number for both; by default 1.");
  }
  Filter filter() const { return Filter::window; }
  Shape size(Specs) const {
    if (output_size.rank() == 0) return {1, 1};
    if (output_size.rank() > 2 || std::ranges::min(output_size) < 0) {
      fail(ErrorKind::value, "`output_size` must be one or two extents, not ", output_size);
    }
    return {output_size[0], output_size[output_size.rank() - 1]};
  }
};

struct BilinearResize : PlaneResizing<BilinearResize> {
  index_t height = 1, width = 1;
  std::optional<double> scale_height, scale_width;
  enum class Mode { size, odd_scale, like, even_down, even_up, odd_down, odd_up } mode = Mode::size;
  bool align_corners = true;

  static void declare(Schema<BilinearResize>& op) {
    op.name("contrib.BilinearResize2D")
        .composed_gradient()
        .doc("Resizes images by bilinear interpolation.");
    op.input("data", kDataDoc);
    op.input("like", "For mode='like', images whose height and width the result takes.").optional();
    op.param("height", &BilinearResize::height, "The result's height, for mode='size'.");
    op.param("width", &BilinearResize::width, "The result's width, for mode='size'.");
    op.param("scale_height", &BilinearResize::scale_height,
             "A factor for the height, in place of `height`. The product is rounded down.");
    op.param("scale_width", &BilinearResize::scale_width, "The same for the width.");
    op.param(
        "mode", &BilinearResize::mode,
        "What decides the size. 'odd_scale' scales an even extent n to n * scale, and an odd "
        "one to (n - 1) * scale + 1. The 'to_' modes move each extent by at most 1.",
        {"size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"});
    op.param("align_corners", &BilinearResize::align_corners,
             "Align the centres of the corner pixels, and not the images' edges.");
  }
  Filter filter() const { return align_corners ? Filter::corners : Filter::linear; }

  static index_t scaled(index_t extent, double scale, const char* name) {
    const long double product = static_cast<long double>(extent) * scale;
    if (!(scale > 0 && product < 0x1p62)) {
      fail(ErrorKind::value, "`", name, "` is ", scale, ", which cannot scale an extent of ",
           extent);
    }
    // 10 * 0.7 must give 7, also if the factor was saved as a float32.
    const long double whole = std::round(product);
    const bool is_whole = whole - product < std::min(product * 0x1p-24L, 0x1p-6L);
    return static_cast<index_t>(is_whole ? std::max(whole, product) : product);
  }
  index_t extent(index_t from, index_t given, std::optional<double> scale, const char* name) const {
    const index_t odd = from % 2;
    switch (mode) {
      case Mode::even_down: return from - odd;
      case Mode::even_up: return checked_add(from, odd);
      case Mode::odd_down: return from - (1 - odd);
      case Mode::odd_up: return from + (1 - odd);
      case Mode::odd_scale:
        if (!scale) fail(ErrorKind::value, "mode='odd_scale' needs `", name, "`");
        return scaled(from - odd, *scale, name) + odd;
      default: return scale ? scaled(from, *scale, name) : given;
    }
  }
  bool takes(index_t) const { return mode == Mode::like; }
  Shape size(Specs in) const {
    const Spec* like = optional_input(in, 1, mode == Mode::like, "like", "mode='like'");
    if (like) require_rank(*like, "like", 4, 4);
    const Shape result = like ? like->shape.slice(2)
                              : Shape{extent(in[0].shape[2], height, scale_height, "scale_height"),
                                      extent(in[0].shape[3], width, scale_width, "scale_width")};
    if (std::ranges::min(result) < 1) {
      fail(ErrorKind::value, "the result's height and width must be positive, not ", result);
    }
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(AdaptiveAvgPooling, BilinearResize);

}  // namespace widend
