// Making row-wise quantised bags.
#include "bags/common/model.h"
#include "device/transfer.h"
#include "ops/common/launch.h"

namespace widend::bags {
namespace {

// The most elements that are quantised at once.
constexpr index_t kElementsAtOnce = index_t{1} << 22;

template <class T>
struct QuantizeRows {
  RowFormat format;
  std::byte* out;
  const T* rows;
  index_t width;
  std::uint8_t* failed;

  WIDEND_INLINE void operator()(index_t i) const {
    failed[i] = !format.quantize(out + i * format.row_bytes(width), rows + i * width, width);
  }
};

// Returns the first row that the format cannot hold, if there is one.
std::optional<index_t> quantize_rows(const Array& out, const Array& rows, RowFormat format) {
  Device& device = device_of(out);
  const index_t count = rows.shape()[0], width = rows.shape()[1];
  const Array failed = Array::uninitialized({count}, DType::uint8, out.context());
  with_float(rows.dtype(), [&]<class T>() {
    for_each(device, count,
             QuantizeRows<T>{format, out.writable(), rows.data<T>(), width,
                             failed.writable<std::uint8_t>()},
             8 * width);
  });
  return device.find_outside(failed, 0, 0);
}

void quantize_table(Table& to, const Table& from, index_t number, RowFormat format) {
  const Array keys = from.growing ? from.keys().keys() : Array();
  if (keys) {
    to.reserve(keys.size());
    to.add_keys(keys);
  }
  const Array target = to.part(TablePart::weights), source = from.part(TablePart::weights);
  // A row of zero bytes reads as zeros, so a lazy table stays lazy.
  const Array written = from.written_rows();
  if (!written) target.writable();
  const index_t count = written ? written.size() : from.rows();
  const index_t step = ceil_div(kElementsAtOnce, from.width);
  for (index_t first = 0; first < count; first += step) {
    const index_t last = min(count, first + step);
    const Array ids = written ? written.rows(first, last) : Array();
    const Array rows =
        ids ? rows_of(source, {ids, {.extent = from.rows()}}) : source.rows(first, last);
    const Array out =
        ids ? Array::uninitialized({last - first, target.shape()[1]}, DType::uint8, ids.context())
            : target.rows(first, last);
    if (const auto bad = quantize_rows(out, rows, format)) {
      const Array names = keys ? keys : written;
      fail(ErrorKind::value, "row ", names ? element(names, first + *bad) : Scalar(first + *bad),
           " of table ", number, " has a value that is not finite, or too large for a scale and ",
           "bias of ", format.quantization == Quantization::int8 ? "float32" : "float16");
    }
    if (ids) device_of(target).scatter(target, ids, out);
  }
}

}  // namespace

std::shared_ptr<Model> Model::quantized(Quantization quantization) const {
  if (!format().is_plain()) fail(ErrorKind::value, "these bags are quantised already");
  BagsConfig frozen = config;
  frozen.quantization = quantization;
  frozen.optimizer = -1;
  frozen.training = {};
  const auto result = std::make_shared<Model>(frozen, /*blank=*/true);
  const std::shared_lock guard(mutex);
  result->steps = steps;
  for (index_t t = 0; t < std::ssize(tables); ++t) {
    quantize_table(result->tables[t], tables[t], t, result->format());
  }
  return result;
}

}  // namespace widend::bags
