// Giving the same elements, in the same order, another shape.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/checks.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// The shape that reshape's codes describe, if they fit `from`.
std::optional<Shape> decode_shape(const Shape& from, const Shape& codes) {
  Shape to;
  index_t axis = 0;
  std::optional<index_t> inferred;
  for (index_t i = 0; i < codes.rank(); ++i) {
    const index_t code = codes[i];
    const index_t needed = code == -3 ? 2 : code == 0 || code == -4;
    if (code < -4 || (needed > 0 && axis + needed > from.rank())) return std::nullopt;
    if (code == -2) {
      while (axis < from.rank()) to.push_back(from[axis++]);
    } else if (code == -3) {
      to.push_back(checked_mul(from[axis], from[axis + 1]));
      axis += 2;
    } else if (code == -4) {
      if (i + 2 >= codes.rank()) return std::nullopt;
      index_t a = codes[++i], b = codes[++i];
      if (a == -1 && b > 0) a = from[axis] / b;
      if (b == -1 && a > 0) b = from[axis] / a;
      if (a < 0 || b < 0 || checked_mul(a, b) != from[axis++]) return std::nullopt;
      to = to + Shape{a, b};
    } else {
      if (code == -1 && std::exchange(inferred, to.rank())) return std::nullopt;
      to.push_back(code == 0 ? from[axis] : std::abs(code));
      ++axis;
    }
  }
  // Empty axes on both sides cancel, so (0, 3, 4) with (0, -1) gives (0, 12).
  const auto filled = [&](const Shape& shape) {
    Shape extents;
    for (index_t extent : shape) extents.push_back(to.size() == 0 ? max(extent, 1) : extent);
    return extents.size();
  };
  if (inferred) to[*inferred] = filled(from) / filled(to);
  return to.size() == from.size() ? std::optional(to) : std::nullopt;
}

struct ReshapeBase {
  Shape shape;
  bool reverse = false;

  template <class Op>
  static void declare_shape(Schema<Op>& op) {
    op.input("data", "The input array.");
    op.param("shape", &ReshapeBase::shape,
             "The new extents, or codes that walk along the old ones: 0 keeps one, -1 is inferred, "
             "-2 keeps all the rest, -3 merges two, and -4 splits one into the next two entries.");
    op.param("reverse", &ReshapeBase::reverse, "Read the codes and the old shape from the right.");
  }
  Shape new_shape(const Shape& from, const Shape& codes) const {
    const auto to =
        reverse ? decode_shape(reversed(from), reversed(codes)) : decode_shape(from, codes);
    if (!to) fail(ErrorKind::value, "an array of shape ", from, " cannot take the shape ", codes);
    return reverse ? reversed(*to) : *to;
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {reshape(b.dy, b.spec(0).shape)}; }
};

struct Reshape : ReshapeBase {
  Shape target_shape;
  bool keep_highest = false;

  static void declare(Schema<Reshape>& op) {
    op.name("reshape", "Reshape").takes_complex().rearranges().elementwise();
    op.doc("A copy with another shape. The method of the same name makes a view.");
    declare_shape(op);
    op.param("target_shape", &Reshape::target_shape, "An older form of `shape`: 0 is inferred.");
    op.param("keep_highest", &Reshape::keep_highest, "With `target_shape`, keep the first extent.");
  }
  Spec infer(const Spec& data) const {
    if (shape.rank() > 0) return {new_shape(data.shape, shape), data.dtype};
    Shape codes;
    for (index_t extent : target_shape) {
      codes.push_back(keep_highest && codes.rank() == 0 ? 0 : extent == 0 ? -1 : extent);
    }
    return {new_shape(data.shape, codes), data.dtype};
  }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
};

struct ReshapeView : ReshapeBase {
  bool literal = false;

  static void declare(Schema<ReshapeView>& op) {
    op.name("_reshape")
        .gives_view()
        .takes_complex()
        .rearranges()
        .composed_gradient()
        .doc("A view with another shape.");
    declare_shape(op);
    op.param("literal", &ReshapeView::literal, "The shape has no codes: 0 is an empty axis.");
  }
  Spec infer(const Spec& data) const {
    const bool exact = literal && shape.size() == data.size();
    return {exact ? shape : new_shape(data.shape, shape), data.dtype};
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    return in[0].reshaped(result.shape);
  }
};

// A copy in the shape that `Op::shape_for` gives for its input's.
template <class Op>
struct Reshaping {
  template <class Self>
  static void describe(Schema<Self>& op, const char* doc) {
    op.doc(doc).method().takes_complex().rearranges().elementwise().input("data",
                                                                          "The input array.");
  }
  Spec infer(const Spec& data) const {
    return {static_cast<const Op&>(*this).shape_for(data.shape), data.dtype};
  }
  void forward(Device&, const Array& out, const Array& data) const { assign(out, data); }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {reshape(b.dy, b.spec(0).shape)}; }
};

struct Flatten : Reshaping<Flatten> {
  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("flatten", "Flatten"), "A copy as a matrix: all axes after the first merge.");
  }
  Shape shape_for(const Shape& from) const {
    return from.rank() == 0 ? Shape{1, 1} : Shape{from[0], from.slice(1).size()};
  }
};

struct ExpandDims : Reshaping<ExpandDims> {
  index_t axis = 0;

  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("expand_dims"), "A copy with a new axis of extent 1.");
    op.param("axis", &ExpandDims::axis, "The position of the new axis in the result.").required();
  }
  Shape shape_for(const Shape& from) const { return with_new_axis(from, axis, 1); }
};

struct Squeeze : Reshaping<Squeeze> {
  std::optional<Shape> axis;

  template <class Self>
  static void declare(Schema<Self>& op) {
    describe(op.name("squeeze"),
             "A copy without the axes of extent 1. If no axis would remain, the shape is (1,).");
    op.param("axis", &Squeeze::axis, "The axes to remove; by default all of extent 1.");
  }
  Shape shape_for(const Shape& from) const {
    const Shape named = distinct_axes(axis.value_or(Shape()), from);
    Shape to;
    for (index_t at = 0; at < from.rank(); ++at) {
      const bool drops = axis ? std::ranges::count(named, at) > 0 : from[at] == 1;
      if (drops && from[at] != 1) {
        fail(ErrorKind::value, "axis ", at, " of shape ", from, " does not have extent 1");
      }
      if (!drops) to.push_back(from[at]);
    }
    return to.rank() == 0 && from.rank() > 0 ? Shape{1} : to;
  }
};

// The same operator giving a view, for the method's `inplace`.
template <class Op>
struct AsView : Op {
  static void declare(Schema<AsView>& op) {
    Op::declare(op);
    op.name(cat("_", op.info.names[0], "_view").c_str()).gives_view().info.is_method = false;
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    return in[0].reshaped(result.shape);
  }
};

struct ReshapeLike {
  std::optional<index_t> lhs_begin, lhs_end, rhs_begin, rhs_end;

  static void declare(Schema<ReshapeLike>& op) {
    op.name("reshape_like")
        .takes_complex()
        .rearranges()
        .method()
        .doc(
            "Reshapes a range of the axes of `lhs` to the extents of a range of the axes of `rhs`, "
            "as a copy.");
    op.input("lhs", "The input array.")
        .input("rhs", "The array that supplies the target extents; its values are not read.");
    op.param("lhs_begin", &ReshapeLike::lhs_begin,
             "The first axis of `lhs` to replace; by default 0.");
    op.param("lhs_end", &ReshapeLike::lhs_end,
             "The end of the axes of `lhs` to replace, exclusive; by default its rank.");
    op.param("rhs_begin", &ReshapeLike::rhs_begin, "The first axis of `rhs` to take.");
    op.param("rhs_end", &ReshapeLike::rhs_end,
             "The end of the axes of `rhs` to take, exclusive; by default its rank.");
  }
  static std::pair<index_t, index_t> range(const Shape& shape, std::optional<index_t> begin,
                                           std::optional<index_t> end) {
    const auto resolve = [&](index_t at) { return at < 0 ? at + shape.rank() : at; };
    const index_t first = resolve(begin.value_or(0)), last = resolve(end.value_or(shape.rank()));
    if (first < 0 || first > last || last > shape.rank()) {
      fail(ErrorKind::value, "shape ", shape, " has no axes from ", first, " up to ", last);
    }
    return {first, last};
  }
  Spec infer(const Spec& lhs, const Spec& rhs) const {
    const Shape& from = lhs.shape;
    const auto [first, last] = range(from, lhs_begin, lhs_end);
    const auto [begin, end] = range(rhs.shape, rhs_begin, rhs_end);
    const Shape to = from.slice(0, first) + rhs.shape.slice(begin, end) + from.slice(last);
    if (to.size() != from.size()) {
      fail(ErrorKind::value, "an array of shape ", from, " cannot take the shape ", to);
    }
    return {to, lhs.dtype};
  }
  void forward(Device&, const Array& out, const Array& lhs, const Array&) const {
    assign(out, lhs);
  }
  Gradients gradient(const Backward& b) const { return {reshape(b.dy, b.spec(0).shape), Array()}; }
};

template <bool kSize>
struct ShapeOrSize {
  static void declare(Schema<ShapeOrSize>& op) {
    op.name(kSize ? "size_array" : "shape_array")
        .takes_complex()
        .storage_dtypes(StorageDTypes::taken)
        .method();
    op.doc(kSize ? "The number of elements, as int64." : "The shape, as int64.");
    op.input("data", "The input array.").sparse();
  }
  static Shape numbers(const Spec& data) { return kSize ? Shape{data.shape.size()} : data.shape; }
  Spec infer(const Spec& data) const { return {{numbers(data).rank()}, DType::int64}; }
  void forward(Device& device, const Array& out, const Array& data) const {
    device.upload(out, numbers(data.spec()).begin());
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

}  // namespace

WIDEND_REGISTER(Reshape, ReshapeView, Flatten, ExpandDims, Squeeze, AsView<Flatten>,
                AsView<ExpandDims>, AsView<Squeeze>, ReshapeLike, ShapeOrSize<false>,
                ShapeOrSize<true>);

Array reshape(const Array& array, const Shape& shape) {
  return call(ReshapeView{{shape}, true}, {array});
}

}  // namespace widend
