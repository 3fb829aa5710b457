// Making one array of several, or of one and its border.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/common/strided.h"
#include "ops/sparse/csr.h"

namespace widend {
namespace {

bool all_have(Specs arrays, SType stype) {
  for (const Spec& array : arrays) {
    if (array.stype != stype) return false;
  }
  return true;
}

ArrayList in_dtype(Arrays arrays, DType dtype) {
  ArrayList converted;
  for (const Array& array : arrays) converted.push_back(astype(array, dtype));
  return converted;
}

template <class Op>
struct Variadic {
  std::optional<index_t> num_args;

  static void describe(Schema<Op>& op, const char* input, const char* doc) {
    op.doc(doc)
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .input(input, "The input arrays.")
        .variadic();
    op.param("num_args", &Variadic::num_args,
             "If given, the number of input arrays, which is checked.")
        .keyword_only();
  }
  // Throws unless the arrays are alike, but for their extents along `free_axis`.
  void check(Specs arrays, index_t free_axis = -1) const {
    if (num_args) require_array_count("num_args", *num_args, arrays);
    const Spec& first = arrays[0];
    for (index_t i = 1; i < std::ssize(arrays); ++i) {
      Shape shape = arrays[i].shape;
      if (free_axis >= 0 && free_axis < shape.rank()) shape[free_axis] = first.shape[free_axis];
      if (shape != first.shape) {
        fail(ErrorKind::value, "array ", i, " has shape ", arrays[i].shape,
             ", which does not match the first array's shape ", first.shape);
      }
    }
  }
};

// With `kStacks`, each array is one step of a new axis.
template <bool kStacks>
struct Join : Variadic<Join<kStacks>> {
  index_t axis = kStacks ? 0 : 1;

  static void declare(Schema<Join>& op) {
    kStacks ? op.name("stack") : op.name("concat", "Concat").also_in_sparse();
    Join::describe(op, "data",
                   kStacks ? "Joins arrays of one shape along a new axis."
                           : "Joins arrays along one of their axes.");
    op.gives_mask(GivesMask::if_all_are)
        .param(kStacks ? "axis" : "dim", &Join::axis,
               "The axis of the result along which the arrays are joined.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    PartialSpec shared = kStacks ? PartialSpec() : out[0];
    for (const PartialSpec& part : in) shared.fill_shape(part.shape);
    if (!shared.shape) return;
    if (!kStacks) (*shared.shape)[shared.shape->normalize_axis(axis)] = kUnknownExtent;
    for (PartialSpec& part : in) part.fill_shape(shared.shape);
  }
  Spec infer(Specs arrays) const {
    Shape shape = arrays[0].shape;
    const index_t at = kStacks ? -1 : shape.normalize_axis(axis);
    this->check(arrays, at);
    if constexpr (kStacks) {
      shape = with_new_axis(shape, axis, std::ssize(arrays));
    } else {
      for (const Spec& array : arrays.subspan(1)) {
        shape[at] = checked_add(shape[at], array.shape[at]);
      }
    }
    return {shape, result_dtype(Promotion::common, arrays)};
  }
  std::optional<SType> infer_storage(Specs arrays) const {
    const bool stays = !kStacks && all_have(arrays, SType::csr) && (axis == 0 || axis == -2);
    return stays ? std::optional(SType::csr) : std::nullopt;
  }
  Array sparse_form(const Spec& result, Arrays arrays) const {
    return csr_stack(in_dtype(arrays, result.dtype));
  }
  // The part of the result that an array fills, which starts at `next` along the axis.
  StridedView part_for(const Shape& result, const Shape& shape, index_t& next) const {
    const index_t at = result.normalize_axis(axis), extent = kStacks ? 1 : shape[at];
    return StridedView::all_of(result).along(at, std::exchange(next, next + extent), extent);
  }
  void forward(Device&, const Array& out, Arrays arrays) const {
    out.writable();
    index_t next = 0;
    for (const Array& array : arrays) {
      const StridedView view = part_for(out.shape(), array.shape(), next);
      write_view(out, view, array.reshaped(view.shape));
    }
  }
  Gradients gradient(const Backward& b) const {
    Gradients gradients(b.inputs());
    for (index_t i = 0, next = 0; i < b.inputs(); ++i) {
      const StridedView view = part_for(b.dy.shape(), b.spec(i).shape, next);
      if (b.wants(i)) gradients[i] = read_view(b.dy, view).reshaped(b.spec(i).shape);
    }
    return gradients;
  }
};

struct Pad {
  enum class Mode { constant, edge, reflect };

  Mode mode = Mode::constant;
  Shape pad_width;
  Scalar constant_value = 0.0;

  static void declare(Schema<Pad>& op) {
    op.name("pad", "Pad")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .method()
        .doc("Pads an array along each axis.")
        .input("data", "The input array.");
    op.param(
          "mode", &Pad::mode,
          "What fills the padding: a constant, the edge value, or a reflection without the edge.",
          {"constant", "edge", "reflect"})
        .required();
    op.param("pad_width", &Pad::pad_width,
             "The padding before and after each axis: (before_0, after_0, before_1, after_1, ...).")
        .required();
    op.param("constant_value", &Pad::constant_value, "The fill value for mode='constant'.");
  }
  Spec infer(const Spec& data) const {
    Shape shape = data.shape;
    bool fits = pad_width.rank() == 2 * shape.rank();
    for (index_t i = 0; fits && i < pad_width.rank(); ++i) {
      const index_t width = pad_width[i], extent = data.shape[i / 2];
      fits =
          width == 0 ||
          (width > 0 && (mode == Mode::constant || extent > (mode == Mode::reflect ? width : 0)));
      shape[i / 2] = checked_add(shape[i / 2], width);
    }
    if (!fits) {
      fail(ErrorKind::value, "`pad_width` is ", pad_width, ", but shape ", data.shape,
           " needs two widths for each axis. None may be negative, pad an empty axis with its "
           "edge, or reflect more than the axis holds");
    }
    if (shape.size() > 0) require_fill_value(data.dtype, constant_value);
    return {shape, data.dtype};
  }
  // The result without the border of its first `axes` axes.
  StridedView inner(const Shape& result, index_t axes) const {
    StridedView view = StridedView::all_of(result);
    for (index_t axis = 0; axis < axes; ++axis) {
      const index_t before = pad_width[2 * axis];
      view = view.along(axis, before, result[axis] - before - pad_width[2 * axis + 1]);
    }
    return view;
  }
  // Side 2 * axis + (0 or 1) of the border, and what it is a copy of. Later axes are whole.
  std::pair<StridedView, StridedView> border(const Shape& result, index_t side) const {
    const index_t axis = side / 2, width = pad_width[side];
    const index_t edge = side % 2 ? result[axis] - width - 1 : width;
    const StridedView all = inner(result, axis);
    return {all.along(axis, side % 2 ? edge + 1 : 0, width),
            mode == Mode::reflect ? all.along(axis, side % 2 ? edge - 1 : 2 * width, width, -1)
                                  : all.along(axis, edge, 1)};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    const Array constant = full({}, constant_value, out.dtype(), out.context());
    out.writable();
    write_view(out, inner(out.shape(), out.shape().rank()), data);
    for (index_t side = pad_width.rank() - 1; side >= 0; --side) {
      if (pad_width[side] == 0) continue;
      auto [to, from] = border(out.shape(), side);
      if (mode == Mode::edge) from.strides[side / 2] = 0;
      mode == Mode::constant
          ? write_view(out, to, constant)
          : device.copy_strided(out, to, out, {from.offset, to.shape, from.strides});
    }
  }
  Gradients gradient(const Backward& b) const {
    const Shape& result = b.dy.shape();
    const Array total = mode == Mode::constant ? b.dy : copy_of(b.dy);
    for (index_t side = 0; mode != Mode::constant && side < pad_width.rank(); ++side) {
      if (pad_width[side] == 0) continue;
      const auto [copy, source] = border(result, side);
      write_view(total, source,
                 read_view(total, source) + sum_to(read_view(total, copy), source.shape));
    }
    return {read_view(total, inner(result, result.rank()))};
  }
};

struct AddN : Variadic<AddN> {
  static void declare(Schema<AddN>& op) {
    describe(op.name("add_n", "ElementWiseSum").also_in_sparse(2), "args",
             "The sum of arrays of one shape.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    for (const PartialSpec& term : in) out[0].fill_shape(term.shape);
    for (PartialSpec& term : in) term.fill_shape(out[0].shape);
  }
  Spec infer(Specs arrays) const {
    check(arrays);
    const DType dtype = result_dtype(Promotion::common, arrays);
    if (dtype == DType::boolean) {
      fail(ErrorKind::type,
           "the arrays are bool, which has no arithmetic; convert them with astype");
    }
    return {arrays[0].shape, dtype};
  }
  std::optional<SType> infer_storage(Specs arrays) const {
    return all_have(arrays, SType::row_sparse) ? std::optional(SType::row_sparse) : std::nullopt;
  }
  Array sparse_form(const Spec& result, Arrays arrays) const {
    return arrays.size() == 1 ? copy_of(arrays[0]) : add_row_sparse(in_dtype(arrays, result.dtype));
  }
  // It goes a piece at a time, so that the sum stays in the cache and 16-bit floats round once.
  void forward(Device& device, const Array& out, Arrays arrays) const {
    const DType dtype = working_dtype(is_float8(out.dtype()) ? DType::float32 : out.dtype());
    const index_t piece = (device.type == DeviceType::gpu ? 16 : 1) * kMiB;
    out.writable();
    for (index_t first = 0; first < out.size(); first += piece) {
      const Shape shape{min(piece, out.size() - first)};
      const Array part = out.view(first, shape);
      Array sum;
      for (const Array& array : arrays) {
        const Array term = astype(array.view(first, shape), dtype);
        const bool ends = &array == &arrays.back() && dtype == out.dtype();
        sum = sum ? call("broadcast_add", {sum, term}, ends ? part : Array()) : term;
      }
      if (!sum.same_elements(part)) device.convert(part, sum);
    }
  }
  Gradients gradient(const Backward& b) const { return Gradients(b.inputs(), b.dy); }
};

}  // namespace

WIDEND_REGISTER(Join<false>, Join<true>, Pad, AddN);

Array concat(Arrays arrays, index_t axis) { return call(Join<false>{{}, axis}, arrays); }

}  // namespace widend
