#include "ops/nn/windows.h"

namespace widend {

index_t WindowParams::entry(const Shape& list, const char* name, index_t axis,
                            index_t least) const {
  if (list.rank() == 0) return least;
  if (list.rank() != kernel.rank()) {
    fail(ErrorKind::value, "`", name, "` is ", list, ", but `kernel` ", kernel, " has ",
         kernel.rank(), " entries");
  }
  require_at_least(least, list[axis], name);
  // Sums of a few of them must not overflow.
  if (list[axis] > INT64_MAX / 8) fail(ErrorKind::value, "`", name, "` is too large: ", list);
  return list[axis];
}

Windows WindowParams::over(const Shape& image) const {
  if (kernel.rank() < 1 || kernel.rank() > 3 || image.rank() != kernel.rank()) {
    fail(ErrorKind::value, "`kernel` is ", kernel,
         ", but needs an entry for each of 1 to 3 axes, and the image has shape ", image);
  }
  kernel.size();
  image.size();
  Windows windows{.rank = kernel.rank()};
  for (index_t axis = 0; axis < windows.rank; ++axis) {
    windows[axis] = {image[axis],
                     0,
                     entry(kernel, "kernel", axis, 1),
                     entry(stride, "stride", axis, 1),
                     -entry(pad, "pad", axis, 0),
                     entry(dilate, "dilate", axis, 1)};
  }
  return windows;
}

Windows WindowParams::fitted(const Shape& image) const {
  Windows windows = over(image);
  for (index_t axis = 0; axis < windows.rank; ++axis) {
    WindowAxis& own = windows[axis];
    if (own.span() > own.padded_size()) {
      fail(ErrorKind::value, "the dilated kernel spans ", own.span(),
           ", but the padded image has only ", own.padded_size(), " elements along spatial axis ",
           axis);
    }
    own.positions = (own.padded_size() - own.span()) / own.step + 1;
  }
  windows.own(&WindowAxis::positions).size();
  return windows;
}

void require_image_rank(const Spec& data, std::optional<ImageLayout> layout) {
  const index_t rank = layout ? 3 + static_cast<index_t>(*layout) % 3 : 0;
  require_rank(data, "data", layout ? rank : 3, layout ? rank : 5);
}

}  // namespace widend
