// Splitting an array into equal parts.
#include "dispatch/schema.h"
#include "ops/common/ops.h"
#include "ops/common/strided.h"

namespace widend {
namespace {

struct Split {
  static constexpr index_t kMostParts = 1 << 20;

  index_t num_outputs = 1, axis = 1;
  bool squeeze_axis = false;

  static void declare(Schema<Split>& op) {
    op.name("split", "SliceChannel")
        .takes_complex()
        .rearranges()
        .method()
        .composed_gradient()
        .input("data", "The input array.");
    op.doc(
        "Splits an array into equal parts along an axis, as a list of copies. A single part comes "
        "without the list.");
    op.param("num_outputs", &Split::num_outputs, "The number of parts, up to 2^20.").required();
    op.param("axis", &Split::axis,
             "The axis to split, whose extent must be a multiple of `num_outputs`.");
    op.param("squeeze_axis", &Split::squeeze_axis,
             "Remove the split axis from each part, whose extent along it must be 1.");
  }
  Shape part_shape(Shape shape) const {
    index_t& extent = shape[shape.normalize_axis(axis)];
    if (num_outputs < 1 || num_outputs > kMostParts || extent % num_outputs != 0 ||
        (squeeze_axis && extent != num_outputs)) {
      fail(ErrorKind::value, "axis ", axis, " of shape ", shape, " cannot be split into ",
           num_outputs, squeeze_axis ? " parts of extent 1" : " equal parts");
    }
    extent /= num_outputs;
    return shape;
  }
  index_t output_count() const {
    if (num_outputs >= 1 && num_outputs <= kMostParts) return num_outputs;
    fail(ErrorKind::value, "`num_outputs` must be from 1 to 2^20, not ", num_outputs);
  }
  SpecList infer(const Spec& data) const {
    const Shape shape = part_shape(data.shape);
    const index_t at = shape.normalize_axis(axis);
    return SpecList(num_outputs,
                    {squeeze_axis ? shape.slice(0, at) + shape.slice(at + 1) : shape, data.dtype});
  }
  ArrayList compute(Device&, const SpecList& specs, Arrays in) const {
    const Array& data = in[0];
    const index_t at = data.shape().normalize_axis(axis), extent = data.shape()[at] / num_outputs;
    ArrayList parts;
    for (const Spec& spec : specs) parts.push_back(empty_like(data, spec.shape));
    for (index_t i = 0; i < num_outputs; ++i) {
      copy_view(parts[i], data, StridedView::all_of(data.shape()).along(at, i * extent, extent));
    }
    return parts;
  }
  Gradients gradient(const Backward& b) const {
    const Shape shape = part_shape(b.spec(0).shape);
    ArrayList parts;
    for (const Array& dy : b.dys) parts.push_back(reshape(dy, shape));
    return {concat(parts, axis)};
  }
};

}  // namespace

WIDEND_REGISTER(Split);

}  // namespace widend
