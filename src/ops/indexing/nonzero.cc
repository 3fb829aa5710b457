// Listing the elements that are not zero, with no memory beyond the list.
#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// Without `positions`, it counts a piece's elements into ends[piece]. With them, `ends` has the
// running sums of those counts.
template <class T>
struct ListPiece {
  static constexpr index_t kSkip = 32;  // So many zeros are passed over at once.

  const T* data;
  index_t size, length;
  index_t *ends, *positions;

  WIDEND_INLINE void operator()(index_t piece) const {
    const index_t first = piece * length, last = min(size, first + length);
    if (!positions) {
      ends[piece] = count(first, last);
      return;
    }
    // Each position is written, and kept only if it counts, which needs no branch.
    index_t next = piece ? ends[piece - 1] : 0;
    for (index_t i = first, end = ends[piece]; next < end;) {
      while (i + kSkip <= last && count(i, i + kSkip) == 0) i += kSkip;
      for (const index_t stop = i + kSkip; i < stop && next < end; ++i) {
        positions[next] = min(i, last - 1);
        next += i >= last || cast<Compute<T>>(data[i]) != 0;
      }
    }
  }
  WIDEND_INLINE int count(index_t first, index_t last) const {
    int total = 0;
    for (index_t i = first; i < last; ++i) total += cast<Compute<T>>(data[i]) != 0;
    return total;
  }
};

// The number of elements that are not zero in each piece.
struct Pieces {
  Array data, counts;
  index_t length;

  explicit Pieces(const Array& data)
      : data(data), length(data.context().type == DeviceType::gpu ? 128 : 4096) {
    counts = Array::uninitialized({ceil_div(data.size(), length)}, DType::int64, data.context());
    data.storage().will_read({data.data(), data.bytes()});
    pass(counts, nullptr);
  }
  void pass(const Array& ends, index_t* positions) const {
    with_type(data.dtype(), [&]<class T>() {
      const ListPiece<T> list{data.data<T>(), data.size(), length, ends.writable<index_t>(),
                              positions};
      for_each_scalar(device_of(data), ends.size(), list, 4 * length);
    });
  }
};

struct Nonzero {
  static void declare(Schema<Nonzero>& op) {
    op.name("_nonzero").doc("The flat positions of the elements that are not zero, as int64.");
    op.shape_depends_on_values()
        .storage_dtypes(StorageDTypes::widened)
        .input("data", "The input array.");
  }
  Spec infer(const Spec&) const { return {{kUnknownExtent}, DType::int64}; }
  Array compute(Device&, const Array& data) const {
    const Pieces pieces(data);
    if (data.size() == 0) return pieces.counts;
    const Array ends = cumsum(pieces.counts, 0);
    const Array positions = empty_like(ends, {element(ends, ends.size() - 1).as<index_t>()});
    if (positions.size() > 0) pieces.pass(ends, positions.writable<index_t>());
    return positions;
  }
};

struct CountNonzero {
  static void declare(Schema<CountNonzero>& op) {
    op.name("_count_nonzero").doc("How many elements are not zero, as int64 of shape (1,).");
    op.storage_dtypes(StorageDTypes::widened).input("data", "The input array.");
  }
  Spec infer(const Spec&) const { return {{1}, DType::int64}; }
  Array compute(Device&, const Array& data) const { return call("sum", {Pieces(data).counts}); }
};

}  // namespace

WIDEND_REGISTER(Nonzero, CountNonzero);

}  // namespace widend
