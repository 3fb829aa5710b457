// Turning images into a network's input, which has its channels first.
#include "device/transfer.h"
#include "ops/image/images.h"

namespace widend {
namespace {

struct ToTensor {
  static void declare(Schema<ToTensor>& op) {
    op.name("image.to_tensor")
        .composite()
        .doc("Moves the channels before the height, and divides by 255. The result is float32.");
    op.input("data", kImagesDoc);
  }
  Spec infer(const Spec& data) const {
    require_rank(data, "data", 3);
    return {with_axis_moved(data.shape, -1, -3), DType::float32};
  }
  Array compute(Device&, const Array& data) const {
    return astype(move_axis(data, -1, -3) / full({1}, 255, DType::float32, data.context()),
                  DType::float32);
  }
};

struct ShiftAndDivide {
  template <class T>
  WIDEND_INLINE T operator()(T x, T mean, T deviation) const {
    return (x - mean) / deviation;
  }
};

struct ImageNormalize {
  std::vector<double> mean, deviation;

  static void declare(Schema<ImageNormalize>& op) {
    op.name("image.normalize")
        .composed_gradient()
        .doc("(data - mean) / std, channel by channel. Integers give floats.");
    op.input("data", "An image of shape (channels, height, width), or a batch of them.");
    op.param("mean", &ImageNormalize::mean, "One mean, or one for each channel; by default 0.");
    op.param("std", &ImageNormalize::deviation,
             "One standard deviation, or one for each channel; by default 1.");
  }
  Spec infer(const Spec& data) const {
    require_rank(data, "data", 3);
    const index_t channels = data.shape[data.shape.rank() - 3];
    for (const auto* list : {&mean, &deviation}) {
      if (list->size() > 1 && std::ssize(*list) != channels) {
        fail(ErrorKind::value, "`", list == &mean ? "mean" : "std", "` has ", list->size(),
             " entries, but `data` of shape ", data.shape, " has ", channels, " channels");
      }
    }
    return {data.shape, result_dtype(Promotion::real, data)};
  }
  static Array per_channel(std::vector<double> list, double usual, const Array& out) {
    if (list.empty()) list = {usual};
    const Array values =
        uploaded(list, out.context()).reinterpreted({std::ssize(list), 1, 1}, DType::float64);
    return astype(values, working_dtype(out.dtype()));
  }
  void forward(Device&, const Array& out, const Array& data) const {
    map_in<Types::floats>(working_dtype(out.dtype()), ShiftAndDivide(), out, data,
                          per_channel(mean, 0, out), per_channel(deviation, 1, out));
  }
  Gradients gradient(const Backward& b) const {
    return {call(ImageNormalize{{}, deviation}, {b.dy})};
  }
};

}  // namespace

WIDEND_REGISTER(ToTensor, ImageNormalize);

}  // namespace widend
