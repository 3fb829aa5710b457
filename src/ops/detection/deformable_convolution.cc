// Convolution whose taps move by learned offsets. As in a plain one, a tile of windows is unfolded
// into a matrix, which one gemm multiplies by the filters. Tiles run across samples.
#include "ops/detection/boxes.h"
#include "ops/detection/interpolation.h"
#include "ops/nn/windows.h"

namespace widend {
namespace {

// The `count` windows from `first` on, counted through all the samples. Their matrix has a row for
// each channel and tap, and a column for each window.
struct DeformedTile {
  WindowAxis down, across;
  Reader offsets, mask;
  bool modulated;
  index_t channels;
  ChannelBlocks blocks;
  index_t first = 0, count = 0;

  WIDEND_INLINE index_t taps() const { return down.taps * across.taps; }
  WIDEND_INLINE index_t positions() const { return down.positions * across.positions; }
  WIDEND_INLINE Planes planes(index_t sample, const ChannelBlock& block) const {
    const index_t size = down.size * across.size;
    return {(sample * channels + block.first) * size, size, block.count, across.size};
  }
  WIDEND_INLINE index_t cell(index_t channel, index_t tap, index_t column) const {
    return (channel * taps() + tap) * count + column;
  }

  struct Tap {
    index_t sample, position, number, plane;  // `plane` is that of the mask.
  };
  WIDEND_INLINE Tap tap(index_t group, index_t number, index_t column) const {
    const index_t sample = quotient(first + column, positions());
    return {sample, first + column - sample * positions(), number,
            (sample * blocks.groups + group) * taps() + number};
  }
  WIDEND_INLINE index_t mask_index(const Tap& tap) const {
    return tap.plane * positions() + tap.position;
  }
  WIDEND_INLINE index_t offset_index(const Tap& tap, index_t axis) const {
    return (2 * tap.plane + axis) * positions() + tap.position;
  }
  // As in MXNet, the modulated form fades to zero over a pixel around the image. The plain one is
  // zero before the first pixel, and keeps the last one's value up to the image's extent.
  WIDEND_INLINE bool reaches(double at, index_t extent) const {
    return (modulated ? at > -1 : at >= 0) && at < static_cast<double>(extent) && extent > 0;
  }
  WIDEND_INLINE Neighbours neighbours(double at, index_t extent) const {
    return modulated ? Neighbours::padded(at, extent) : Neighbours::clamped(at, extent);
  }
  template <class Visitor>
  WIDEND_INLINE void visit(const Tap& tap, Visitor& visitor) const {
    const index_t row = quotient(tap.position, across.positions);
    const index_t tap_row = quotient(tap.number, across.taps);
    const index_t column =
        across.at(tap.position - row * across.positions, tap.number - tap_row * across.taps);
    const double y = static_cast<double>(down.at(row, tap_row)) + offsets.get(offset_index(tap, 0));
    const double x = static_cast<double>(column) + offsets.get(offset_index(tap, 1));
    if (!reaches(y, down.size) || !reaches(x, across.size)) return;
    visitor.point(0, neighbours(y, down.size), neighbours(x, across.size),
                  modulated ? mask.get(mask_index(tap)) : 1);
  }
};

// Runs on (1, blocks, taps, windows).
struct UnfoldDeformed : DeformedTile {
  Pixels image;
  Writer matrix;

  WIDEND_INLINE void operator()(const Position& at) const {
    const ChannelBlock block = blocks[at.c];
    const Tap own = tap(block.group, at.y, at.x);
    SumPoints sum{image, planes(own.sample, block)};
    visit(own, sum);
    WIDEND_KEEP_LOOP
    for (index_t c = 0; c < block.count; ++c) {
      matrix.set(cell(block.first + c, at.y, at.x), sum.sums[c]);
    }
  }
};

// An item is a block of channels of one of the tile's samples.
struct FoldDeformed : DeformedTile {
  Reader matrix;
  index_t origin;
  double* sums;  // Of the samples from `origin` on.

  WIDEND_INLINE void operator()(index_t i) const {
    const ChannelBlock block = blocks[i % blocks.count()];
    const index_t sample = first / positions() + i / blocks.count();
    const index_t start = sample * positions() - first, end = min(start + positions(), count);
    SpreadPoints spread{sums, planes(sample - origin, block)};
    for (index_t number = 0; number < taps(); ++number) {
      for (index_t column = max(start, 0); column < end; ++column) {
        WIDEND_KEEP_LOOP
        for (index_t c = 0; c < block.count; ++c) {
          spread.terms[c] = matrix.get(cell(block.first + c, number, column));
        }
        visit(tap(block.group, number, column), spread);
      }
    }
  }
};

// Runs on (1, groups of offsets, taps, windows). Either result may be none.
struct DifferentiateTap : DeformedTile {
  Reader image, matrix;
  Writer doffsets, dmask;

  WIDEND_INLINE void operator()(const Position& at) const {
    const Tap own = tap(at.c, at.y, at.x);
    DifferentiatePoints sum{image};
    for (index_t number = 0; number < blocks.in_group(); ++number) {
      const ChannelBlock block = blocks.at(at.c, number);
      sum.planes = planes(own.sample, block);
      WIDEND_KEEP_LOOP
      for (index_t c = 0; c < block.count; ++c) {
        sum.terms[c] = matrix.get(cell(block.first + c, at.y, at.x));
      }
      visit(own, sum);
    }
    if (dmask) dmask.set(mask_index(own), sum.by_factor);
    if (!doffsets) return;
    doffsets.set(offset_index(own, 0), sum.by_y);
    doffsets.set(offset_index(own, 1), sum.by_x);
  }
};

// Copies a tile's (filters, windows) into the result with the bias, or out of its gradient.
struct CopyFilterTile {
  Reader from, bias;
  Writer to;
  index_t filters, positions, first, count;
  bool into_tile;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t filter = quotient(i, count), window = first + i - filter * count;
    const index_t sample = quotient(window, positions);
    const index_t at = (sample * (filters - 1) + filter) * positions + window;
    if (into_tile) return to.set(i, from.get(at));
    to.set(at, from.get(i) + (bias ? bias.get(filter) : 0));
  }
};

struct Deforming : WindowParams {
  bool modulated;
  index_t num_filter = 0, num_group = 1, num_deformable_group = 1;
  index_t workspace = 1024, im2col_step = 64;
  bool no_bias = false;
  std::optional<ImageLayout> layout;

  explicit Deforming(bool modulated) : modulated(modulated) {}

  template <class Op>
  static void declare_arguments(Schema<Op>& op) {
    constexpr const char* kIgnored = "Ignored; accepted for compatibility with MXNet.";
    op.input("data", "The input images, of shape (batch, channels, height, width).").kept();
    op.input(
          "offset",
          "Each tap's move along y and then x, in pixels, as (batch, num_deformable_group * taps "
          "* 2, output height, output width).")
        .kept();
    if (op.defaults.modulated) {
      op.input("mask", "Each tap's factor, with half the channels of `offset`.").kept();
    }
    op.input("weight", "The filters, as (num_filter, channels / num_group, *kernel).").kept();
    op.input("bias", "The bias of each output channel.").optional();
    op.param("kernel", &Op::kernel, "The kernel's height and width.").required();
    declare_steps(op);
    op.param("num_filter", &Op::num_filter, "The number of output channels.").required();
    op.param("num_group", &Op::num_group,
             "The number of groups into which the input and output channels are split.");
    op.param("num_deformable_group", &Op::num_deformable_group,
             "The number of groups of input channels that have offsets of their own.");
    op.param("workspace", &Op::workspace, kIgnored);
    op.param("no_bias", &Op::no_bias,
             "If true, the layer has no bias and `bias` must be left out.");
    if (op.defaults.modulated) op.param("im2col_step", &Op::im2col_step, kIgnored);
    op.param("layout", &Op::layout, "The order of the axes; only 'NCHW' works.",
             {"NCW", "NCHW", "NCDHW"});
  }
  index_t weight_input() const { return modulated ? 3 : 2; }

  bool takes(index_t) const { return !no_bias; }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    if (!no_bias) in.back().fill_shape(Shape{num_filter});
    if (in[0].rank() != 4 || !in[0].has_whole_shape() || num_group < 1) return;
    const Shape& data = *in[0].shape;
    in[weight_input()].fill_shape(Shape{num_filter, data[1] / num_group} + kernel);
    const Shape map = fitted(data.slice(2)).own(&WindowAxis::positions);
    const index_t taps = checked_mul(num_deformable_group, kernel.size());
    in[1].fill_shape(Shape{data[0], checked_mul(taps, 2)} + map);
    if (modulated) in[2].fill_shape(Shape{data[0], taps} + map);
  }
  Spec infer(Specs in) const {
    const Spec &data = in[0], &weight = in[weight_input()];
    const Spec* bias = optional_input(in, weight_input() + 1, !no_bias, "bias", "no_bias=False");
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 4, 4);
    require_image_rank(data, layout);
    require_at_least(0, num_filter, "num_filter");
    const index_t samples = data.shape[0], channels = data.shape[1];
    const auto require_divisor = [](index_t groups, const char* name, index_t count,
                                    const char* things) {
      require_at_least(1, groups, name);
      if (count % groups == 0) return;
      fail(ErrorKind::value, "`", name, "` is ", groups, ", but must divide the ", count, things);
    };
    require_divisor(num_group, "num_group", channels, " input channels");
    require_divisor(num_group, "num_group", num_filter, " filters");
    require_divisor(num_deformable_group, "num_deformable_group", channels, " input channels");
    const Shape map = fitted(data.shape.slice(2)).own(&WindowAxis::positions);
    const auto require_input = [&](const Spec& input, const char* name, const Shape& shape) {
      require_same_dtype(data, "data", input, name);
      require_shape(input, name, shape);
    };
    const index_t taps = checked_mul(num_deformable_group, kernel.size());
    require_input(in[1], "offset", Shape{samples, checked_mul(taps, 2)} + map);
    if (modulated) require_input(in[2], "mask", Shape{samples, taps} + map);
    require_input(weight, "weight", Shape{num_filter, channels / num_group} + kernel);
    if (bias) require_input(*bias, "bias", {num_filter});
    return {Shape{samples, num_filter} + map, data.dtype};
  }

  // Calls `body` on the tiles of the samples in [first, last).
  void in_tiles(Arrays in, index_t first, index_t last,
                FunctionRef<void(const DeformedTile&)> body) const {
    const index_t channels = in[0].shape()[1];
    Windows windows = fitted(in[0].shape().slice(2));
    DeformedTile tile{windows[0],
                      windows[1],
                      Reader(in[1]),
                      modulated ? Reader(in[2]) : Reader(),
                      modulated,
                      channels,
                      {num_deformable_group, channels / num_deformable_group}};
    in_batches((last - first) * tile.positions(), channels * tile.taps() + num_filter,
               [&](index_t from, index_t to) {
                 tile.first = first * tile.positions() + from;
                 tile.count = to - from;
                 body(tile);
               });
  }
  // As (groups, filters of each, their inputs), in the working dtype.
  Array filter_matrices(const Array& weight) const {
    return astype(weight, working_dtype(weight.dtype()))
        .reshaped({num_group, num_filter / num_group, weight.shape().slice(1).size()});
  }
  Array unfolded(const DeformedTile& tile, const Array& data) const {
    const Array matrix =
        new_reals(data, {num_group, tile.channels / num_group * tile.taps(), tile.count});
    for_each_position(device_of(data), {1, tile.blocks.count(), tile.taps(), tile.count},
                      4 * ChannelBlock::kLongest,
                      UnfoldDeformed{tile, Pixels::of(data), Writer(matrix)});
    return matrix;
  }
  void forward(Device& device, const Array& out, Arrays in) const {
    if (out.size() == 0) return;
    const Array filters = filter_matrices(in[weight_input()]);
    in_tiles(in, 0, out.shape()[0], [&](const DeformedTile& tile) {
      const Array product = new_reals(out, {num_group, num_filter / num_group, tile.count});
      device.gemm(product, {filters, false}, {unfolded(tile, in[0]), false});
      for_each_scalar(
          device, product.size(),
          CopyFilterTile{Reader(product), no_bias ? Reader() : Reader(in.back()), Writer(out),
                         num_filter, tile.positions(), tile.first, tile.count, false});
    });
  }

  Array gradient_tile(const DeformedTile& tile, const Array& dy) const {
    const Array part = new_reals(dy, {num_group, num_filter / num_group, tile.count});
    for_each_scalar(device_of(dy), part.size(),
                    CopyFilterTile{Reader(dy),
                                   {},
                                   Writer(part),
                                   num_filter,
                                   tile.positions(),
                                   tile.first,
                                   tile.count,
                                   true});
    return part;
  }
  Array weight_gradient(Arrays in, const Array& dy) const {
    const Shape& shape = in[weight_input()].shape();
    Array total = eager_zeros(shape, DType::float64, dy.context());
    in_tiles(in, 0, dy.shape()[0], [&](const DeformedTile& tile) {
      const Array term = new_reals(dy, {num_group, num_filter / num_group, shape.slice(1).size()});
      device_of(dy).gemm(term, {gradient_tile(tile, dy), false}, {unfolded(tile, in[0]), true});
      total = total + term.reshaped(shape);
    });
    return astype(total, dy.dtype());
  }
  static void fold(const Array& sums, index_t origin, DeformedTile tile, const Array& matrix) {
    Device& device = device_of(sums);
    tile.blocks = tile.blocks.for_gradient(device);
    const index_t samples =
        ceil_div(tile.first + tile.count, tile.positions()) - tile.first / tile.positions();
    for_each_scalar(device, samples * tile.blocks.count(),
                    FoldDeformed{tile, Reader(matrix), origin, sums.writable<double>()},
                    1024 * tile.taps() * min(tile.count, tile.positions()));
  }
  // Fills those of the gradients for the images, the offsets and the mask that are arrays.
  void sampling_gradients(const Array& dx, const Array& doffset, const Array& dmask, Arrays in,
                          const Array& dy) const {
    Device& device = device_of(dy);
    const Array filters = filter_matrices(in[weight_input()]);
    const Shape sample = in[0].shape().slice(1);
    in_batches(dy.shape()[0], sample.size(), [&](index_t first, index_t last) {
      const Array sums =
          dx ? eager_zeros(Shape{last - first} + sample, DType::float64, dy.context()) : Array();
      in_tiles(in, first, last, [&](const DeformedTile& tile) {
        const Array matrix = new_reals(dy, {num_group, filters.shape()[2], tile.count});
        device.gemm(matrix, {filters, true}, {gradient_tile(tile, dy), false});
        if (dx) fold(sums, first, tile, matrix);
        if (!doffset && !dmask) return;
        for_each_position(device, {1, num_deformable_group, tile.taps(), tile.count},
                          4 * tile.blocks.group_size,
                          DifferentiateTap{tile, Reader(in[0]), Reader(matrix),
                                           doffset ? Writer(doffset) : Writer(),
                                           dmask ? Writer(dmask) : Writer()});
      });
      if (dx) device.convert(dx.rows(first, last), sums);
    });
  }
  Gradients gradient(const Backward& b) const {
    Gradients result(b.inputs());
    if (!no_bias && b.wants(b.inputs() - 1)) {
      result.back() = sum_to(b.dy, {num_filter, 1, 1}).flat();
    }
    if (b.dy.size() == 0 || b.spec(0).size() == 0) return result;
    ArrayList in;
    for (index_t i = 0; i <= weight_input(); ++i) in.push_back(b.input(i));
    if (b.wants(weight_input())) result[weight_input()] = weight_gradient(in, b.dy);
    Array sampled[3];
    for (index_t i = 0; i < weight_input(); ++i) {
      if (b.wants(i)) result[i] = sampled[i] = empty_like(b.dy, in[i].shape());
    }
    if (sampled[0] || sampled[1] || sampled[2]) {
      sampling_gradients(sampled[0], sampled[1], sampled[2], in, b.dy);
    }
    return result;
  }
};

struct DeformableConvolution : Deforming {
  DeformableConvolution() : Deforming(false) {}

  static void declare(Schema<DeformableConvolution>& op) {
    declare_arguments(op.name("contrib.DeformableConvolution")
                          .doc("A 2-D convolution in which each tap of each window moves by an "
                               "offset, and reads the "
                               "image there by bilinear interpolation."));
  }
};

struct ModulatedDeformableConvolution : Deforming {
  ModulatedDeformableConvolution() : Deforming(true) {}

  static void declare(Schema<ModulatedDeformableConvolution>& op) {
    declare_arguments(op.name("contrib.ModulatedDeformableConvolution")
                          .doc("`DeformableConvolution` in which each tap also has a factor. "
                               "Pixels outside the image "
                               "are 0."));
  }
};

}  // namespace

WIDEND_REGISTER(DeformableConvolution, ModulatedDeformableConvolution);

}  // namespace widend
