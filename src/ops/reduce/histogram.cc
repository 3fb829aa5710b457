// Counting values in bins.
#include "memory/memory_budget.h"
#include "ops/common/addresses.h"

namespace widend {
namespace {

// The bin of each value, or `bins` if it has none. Number is the type in which they are compared.
template <class Number>
struct BinOf {
  Reader values;
  const Number* edges;
  index_t bins;

  WIDEND_INLINE index_t operator()(index_t i) const {
    const auto x = values.get<Number>(i);
    index_t bin = 0;
    for (index_t left = bins; left > 1; left -= left / 2) {
      bin += edges[bin + left / 2] <= x ? left / 2 : 0;
    }
    return x >= edges[0] && x <= edges[bins] ? bin : bins;
  }
};

template <class Number>
std::vector<index_t> count_in_bins(const Array& data, const Array& edges) {
  const index_t bins = edges.size() - 1, chunk = max(kOffsetsAtOnce, bins);
  const BinOf<Number> bin_of{Reader(data), edges.data<Number>(), bins};
  commit_host(16 * bins);
  std::vector<index_t> counts(bins);
  for (index_t first = 0; first < data.size(); first += chunk) {
    const Array ids = offsets_of(bin_of, first, min(data.size(), first + chunk), data.context());
    const std::vector<index_t> more = device_of(data).count_bands({ids, {.extent = bins + 1}}, 1);
    for (index_t bin = 0; bin < bins; ++bin) counts[bin] += more[bin];
  }
  return counts;
}

struct Histogram {
  static void declare(Schema<Histogram>& op) {
    op.name("_histogram")
        .storage_dtypes(StorageDTypes::widened)
        .doc("How many values lie in each bin, as int64.");
    op.input("a", "The values to count.")
        .input("bins", "The bin edges, ascending. The last bin includes its upper edge.");
  }
  Spec infer(const Spec&, const Spec& bins) const {
    if (bins.shape.rank() != 1 || bins.size() < 2) {
      fail(ErrorKind::value, "`bins` must be a list of two or more edges, but has shape ",
           bins.shape);
    }
    return {{bins.size() - 1}, DType::int64};
  }
  void check_values(const Array&, const Array& bins) const {
    const index_t count = bins.size() - 1;
    const Array ordered =
        call("broadcast_lesser_equal", {bins.rows(0, count), bins.rows(1, count + 1)});
    if (value_range(ordered).first.as<index_t>() == 0) {
      fail(ErrorKind::value, "`bins` must list its edges in ascending order");
    }
  }
  void forward(Device& device, const Array& out, const Array& a, const Array& bins) const {
    const bool whole = !is_float(a.dtype()) && !is_float(bins.dtype());
    const Array edges = astype(bins, whole ? DType::int64 : DType::float64);
    device.upload(out, (whole ? count_in_bins<index_t> : count_in_bins<double>)(a, edges).data());
  }
  Gradients gradient(const Backward&) const { return {}; }
};

}  // namespace

WIDEND_REGISTER(Histogram);

}  // namespace widend
