// Making row-wise quantised bags.
#include "bags/common/model.h"
#include "bags/cpu/hashed_table.h"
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

void quantize_table(Table& to, const Table& from, index_t number, RowFormat format) {
  // A row of zero bytes reads as zeros, so a lazy table stays lazy.
  const Array ids = from.ids();
  auto* const hashed = dynamic_cast<HashedTable*>(&to);
  if (hashed) {
    hashed->add_keys(ids, ids.size());
    hashed->plan_edit({{.totals = from.totals()}}, 0, true)();
  }
  const Array target = to.part(TablePart::weights);
  if (!ids) target.writable();
  const index_t count = ids ? ids.size() : from.rows();
  const index_t step = ceil_div(kElementsAtOnce, from.width);
  for (index_t first = 0; first < count; first += step) {
    const index_t last = min(count, first + step);
    const Array own = ids ? ids.rows(first, last) : Array();
    const Array rows =
        own ? from.read(TablePart::weights, own) : from.part(TablePart::weights).rows(first, last);
    const Array codes = quantized_rows(rows, format, own, first, number);
    own && !hashed ? device_of(target).scatter(target, own, codes)
                   : assign(target.rows(first, last), codes);
    if (to.has(TablePart::usage)) {
      assign(hashed->loaded_part(TablePart::usage).rows(first, last),
             from.read(TablePart::usage, own));
    }
  }
}

}  // namespace

Array quantized_rows(const Array& rows, RowFormat format, const Array& ids, index_t first,
                     index_t table) {
  Device& device = device_of(rows);
  const index_t count = rows.shape()[0], width = rows.shape()[1];
  const Array out =
      Array::uninitialized({count, format.row_bytes(width)}, DType::uint8, rows.context());
  const Array failed = Array::uninitialized({count}, DType::uint8, rows.context());
  with_float(rows.dtype(), [&]<class T>() {
    for_each(device, count,
             QuantizeRows<T>{format, out.writable(), rows.data<T>(), width,
                             failed.writable<std::uint8_t>()},
             8 * width);
  });
  if (const auto bad = device.find_outside(failed, 0, 0)) {
    fail(ErrorKind::value, "row ", ids ? element(ids, *bad) : Scalar(first + *bad), " of table ",
         table, " has a value that is not finite, or too large for a scale and bias of ",
         format.quantization == Quantization::int8 ? "float32" : "float16");
  }
  return out;
}

std::shared_ptr<Model> Model::quantized(Quantization quantization, const std::string& name) {
  if (!format().is_plain()) fail(ErrorKind::value, "these bags are quantised already");
  BagsConfig frozen = config;
  frozen.quantization = quantization;
  frozen.optimizer = -1;
  frozen.training = {};
  const auto result = std::make_shared<Model>(frozen, /*blank=*/true);
  const std::shared_lock guard(mutex);
  result->steps = steps;
  for (index_t t = 0; t < std::ssize(tables); ++t) {
    quantize_table(result->table(t), table(t), t, result->format());
  }
  const SaveLock lock(*this);
  const bool is_saved = !position.empty() && !has_changes();
  if (!is_saved && promised_versions != versions()) {
    promised = name;
    promised_versions = versions();
  }
  result->mark_saved(is_saved ? position : promised);
  return result;
}

}  // namespace widend::bags
