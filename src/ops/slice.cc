// Reading and writing a strided box of an array: what integers and slices in an index come to.
#include <numeric>

#include "core/transfer.h"
#include "ops/elementwise.h"
#include "ops/partial_gradient.h"

namespace widend {
namespace {

struct Box {
  index_t offset = 0;
  Shape shape;
  Shape strides;

  template <class Op>
  static void declare_box(Schema<Op>& op) {
    op.param("offset", &Box::offset, "The flat position of the box's first element.").required();
    op.param("shape", &Box::shape, "The box's shape.").required();
    op.param("strides", &Box::strides, "The step along each axis, in elements.").required();
  }

  Strided within(const Array& array) const {
    bool inside = shape.rank() == strides.rank();
    index_t lowest = offset, highest = offset;
    for (index_t axis = 0; inside && axis < shape.rank(); ++axis) {
      index_t& end = strides[axis] < 0 ? lowest : highest;
      end = checked_add(end, checked_mul(strides[axis], shape[axis] - 1));
    }
    if (!inside || (shape.size() > 0 && (lowest < 0 || highest >= array.size()))) {
      fail(ErrorKind::index, "a box of shape ", shape, " leaves an array of shape ", array.shape());
    }
    return {array, offset, strides};
  }

  bool is_contiguous() const {
    const Shape dense = shape.strides();
    for (index_t axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
    }
    return true;
  }

  Array read(const Array& array) const {
    const Strided box = within(array);
    if (shape.size() == 0) return array.view(0, shape);
    if (is_contiguous()) return array.view(offset, shape);
    const Array copy = Array::uninitialized(shape, array.dtype(), array.context());
    device_of(array).copy_strided(shape, {copy, 0, shape.strides()}, box);
    return copy;
  }

  void write(const Array& array, const Array& values) const {
    Strided box = within(array);
    if (is_contiguous()) box.strides = shape.strides();
    device_of(array).copy_strided(shape, box,
                                  {values, 0, broadcast_strides(values.shape(), shape)});
  }
};

struct GetBox : Box {
  static void declare(Schema<GetBox>& op) {
    op.name("_getitem").doc("A box of an array: a view if it is contiguous, and else a copy.");
    op.input("data", "The array.");
    declare_box(op);
  }
  Array compute(Device&, const Array& data) const { return read(data); }
  std::optional<index_t> view_offset() const {
    return shape.size() > 0 && is_contiguous() ? std::optional(offset) : std::nullopt;
  }
  Gradients gradient(const Backward& b) const {
    Gradient part;
    const Shape& whole = b.spec(0).shape;
    if (view_offset() && whole.rank() > 0) {
      part.as_row_sparse = [box = Box(*this), whole, dy = b.dy] {
        // The box as a lookup of all its own rows, cut so that none straddles two of the input's.
        const index_t width = std::gcd(std::gcd(box.offset, dy.size()), whole.slice(1).size());
        const Shape rows{dy.size() / width, width};
        const Lookup all{iota(rows[0], dy.context()), {.extent = rows[0]}};
        return view_gradient(whole, box.offset, rows, lookup_gradient(rows, 0, all, dy))
            .as_row_sparse();
      };
    }
    part.add_to = [box = Box(*this), dy = b.dy](const Array& dense) {
      box.write(dense, box.read(dense) + dy);
    };
    return {part};
  }
};

struct SetBox : Box {
  static void declare(Schema<SetBox>& op) {
    op.name("_setitem").mutates().doc("Writes values, broadcast, into a box of an array.");
    op.input("data", "The array to change.");
    op.input("values", "The new values.");
    declare_box(op);
  }
  Array compute(Device&, const Array& data, const Array& values) const {
    require_same_dtype(data, "data", values, "values");
    write(data, values);
    return data;
  }
};

}  // namespace

WIDEND_REGISTER(GetBox, SetBox);

}  // namespace widend
