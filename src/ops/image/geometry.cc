// Cropping, resizing and flipping images.
#include "ops/common/configured.h"
#include "ops/common/strided.h"
#include "ops/image/images.h"
#include "ops/image/resample.h"

namespace widend {
namespace {

// It takes the rectangle that `Op::view` gives for the first input's shape.
template <class Op>
struct Cropping {
  static void require_within(index_t first, index_t count, index_t extent, const char* axis) {
    if (first < 0 || count < 1 || count > extent || first > extent - count) {
      fail(ErrorKind::value, "a crop of ", axis, " ", count, " from position ", first,
           " does not lie within the image's ", axis, " of ", extent);
    }
  }
  static StridedView rectangle(const Shape& shape, index_t axis, index_t y, index_t x,
                               index_t height, index_t width) {
    require_within(y, height, shape[axis], "height");
    require_within(x, width, shape[axis + 1], "width");
    return StridedView::all_of(shape).along(axis, y, height).along(axis + 1, x, width);
  }
  void forward(Device&, const Array& out, Arrays in) const {
    copy_view(out, in[0], static_cast<const Op&>(*this).view(in));
  }
  Gradients gradient(const Backward& b) const {
    SpecList specs;
    for (index_t i = 0; i < b.inputs(); ++i) specs.push_back(b.spec(i));
    Gradients gradients(specs.size());
    gradients[0] =
        strided_gradient(specs[0].shape, static_cast<const Op&>(*this).view(specs), b.dy);
    return gradients;
  }
};

struct ImageCrop : Cropping<ImageCrop> {
  index_t x = 0, y = 0, width = 0, height = 0;

  static void declare(Schema<ImageCrop>& op) {
    op.name("image.crop").rearranges().doc("Copies a rectangle of each image.");
    op.input("data", kImagesDoc);
    op.param("x", &ImageCrop::x, "The rectangle's first column.").required();
    op.param("y", &ImageCrop::y, "The rectangle's first row.").required();
    op.param("width", &ImageCrop::width, "The number of columns.").required();
    op.param("height", &ImageCrop::height, "The number of rows.").required();
  }
  StridedView view(Specs in) const {
    require_rank(in[0], "data", 3);
    return rectangle(in[0].shape, in[0].shape.rank() - 3, y, x, height, width);
  }
  Spec infer(Specs in) const { return {view(in).shape, in[0].dtype}; }
};

struct Crop : Cropping<Crop> {
  std::optional<index_t> num_args;
  Shape offset{0, 0}, h_w{0, 0};
  bool center_crop = false;

  static void declare(Schema<Crop>& op) {
    op.name("Crop").rearranges().doc(
        "Copies a rectangle of images whose shape is (batch, channels, height, width).");
    op.input("data", "The images, and perhaps others whose height and width the result takes.")
        .variadic();
    op.param("num_args", &Crop::num_args, "The number of arrays, 1 or 2; it may be left out.");
    op.param("offset", &Crop::offset, "The rectangle's first row and column.");
    op.param("h_w", &Crop::h_w,
             "The rectangle's height and width, unless a second array is given.");
    op.param("center_crop", &Crop::center_crop, "Centre the rectangle, ignoring `offset`.");
  }
  StridedView view(Specs in) const {
    if (num_args) require_array_count("num_args", *num_args, in);
    if (in.size() > 2) fail(ErrorKind::value, "it takes 1 or 2 arrays, not ", in.size());
    for (const Spec& array : in) require_rank(array, "data", 4, 4);
    if (offset.rank() != 2 || h_w.rank() != 2) {
      fail(ErrorKind::value, "`offset` and `h_w` must be pairs, not ", offset, " and ", h_w);
    }
    const Shape &shape = in[0].shape, size = in.size() == 2 ? in[1].shape.slice(2) : h_w;
    const auto first = [&](index_t a) {
      return center_crop ? max(shape[2 + a] - max(size[a], 0), 0) / 2 : offset[a];
    };
    return rectangle(shape, 2, first(0), first(1), size[0], size[1]);
  }
  Spec infer(Specs in) const { return {view(in).shape, in[0].dtype}; }
};

struct ImageResize {
  Shape size;
  bool keep_ratio = false;
  index_t interp = 1;

  static void declare(Schema<ImageResize>& op) {
    op.name("image.resize")
        .composed_gradient()
        .doc("Resizes images as OpenCV does. Integers are rounded, and saturate.");
    op.input("data", kImagesDoc);
    op.param("size", &ImageResize::size, "The result's (width, height), or one number for both.");
    op.param("keep_ratio", &ImageResize::keep_ratio,
             "Take a single `size` for the shorter side, and scale the other with it.");
    op.param("interp", &ImageResize::interp,
             "The interpolation: 0 is nearest, 1 bilinear, 2 bicubic, 3 by area, and 4 Lanczos.");
  }
  index_t in_ratio(index_t side, index_t shorter) const {
    const __int128 extent = keep_ratio ? __int128{side} * size[0] / shorter : size[0];
    if (extent > INT64_MAX) fail(ErrorKind::value, "`size` is too large: ", size);
    return static_cast<index_t>(extent);
  }
  Spec infer(const Spec& data) const {
    const Images from = Images::of(data);
    require_pixel_dtype(data.dtype);
    if (size.rank() < 1 || size.rank() > 2 || std::ranges::min(size) < 1) {
      fail(ErrorKind::value, "`size` must be one or two positive numbers, not ", size);
    }
    if (interp < 0 || interp > 4) fail(ErrorKind::value, "`interp` must be 0 to 4, not ", interp);
    const index_t shorter = min(from.height, from.width);
    if (shorter == 0) fail(ErrorKind::value, "`data` of shape ", data.shape, " has no pixels");
    if (size.rank() == 2) return with_image_size(data, size[1], size[0]);
    return with_image_size(data, in_ratio(from.height, shorter), in_ratio(from.width, shorter));
  }
  Filter filter(const Images& from, const Images& to) const {
    constexpr Filter kFilters[] = {Filter::nearest, Filter::linear, Filter::cubic, Filter::area,
                                   Filter::lanczos};
    if (kFilters[interp] != Filter::area) return kFilters[interp];
    if (to.height > from.height || to.width > from.width) return Filter::area_blend;
    // The same mean, but with ties rounded up, as OpenCV has it for this case.
    const bool halves = from.height - to.height == to.height && from.width - to.width == to.width;
    return halves ? Filter::linear : Filter::area;
  }
  void forward(Device&, const Array& out, const Array& data) const {
    const Images from = Images::of(data.spec()), to = Images::of(out.spec());
    resample(out.reshaped(to.shape()), data.reshaped(from.shape()), filter(from, to));
  }
  Gradients gradient(const Backward& b) const {
    const Images from = Images::of(b.spec(0)), to = Images::of(b.dy.spec());
    return {resample_gradient(b.dy, b.spec(0).shape, from.shape(), to.height, to.width,
                              filter(from, to))};
  }
};

template <bool kLeftRight, bool kRandom>
struct ImageFlip {
  static void declare(Schema<ImageFlip>& op) {
    op.name(
        cat("image.", kRandom ? "random_" : "", "flip_", kLeftRight ? "left_right" : "top_bottom")
            .c_str());
    op.doc(cat("Reverses the order of the images' ", kLeftRight ? "columns" : "rows",
               kRandom ? ", with probability 1/2. A batch shares one draw." : ".")
               .c_str());
    op.composite().input("data", kImagesDoc);
  }
  Spec infer(const Spec& data) const {
    require_rank(data, "data", 3);
    return data;
  }
  Array compute(Device&, const Array& data) const {
    const bool flips = !kRandom || draw_unit() < 0.5;
    // Reversing no axes gives a copy.
    return call("flip", data, {{"axis", flips ? Shape{kLeftRight ? -2 : -3} : Shape{}}});
  }
};

}  // namespace

WIDEND_REGISTER(ImageCrop, Crop, ImageResize, ImageFlip<true, false>, ImageFlip<false, false>,
                ImageFlip<true, true>, ImageFlip<false, true>);

}  // namespace widend
