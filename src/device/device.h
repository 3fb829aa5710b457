// The device primitives. Operators are written on these and on those in ops/common/launch.h, so a
// new device implements them and gets every operator.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/storage.h"
#include "device/convolution.h"
#include "device/lookup.h"
#include "widend/array.h"
#include "widend/runtime.h"
#include "widend/strided_view.h"

namespace widend {

// A stack of matrices, as (count, rows, columns), and whether to read them transposed.
struct MatrixOperand {
  Array matrix;
  bool transposed;
};

// LAPACK's work on each of a stack of row-major matrices `a`, in place, in float32 or float64.
struct FactorizationJob {
  enum class Routine {
    cholesky,  // The lower triangle becomes L, with a = L L^T.
    lu,        // The diagonal becomes U's, and `list` gets int32 pivots, counted from 1.
    invert,    // After `lu`: `b`, which holds identities, becomes the inverses.
    lq,        // The lower triangle becomes L, with a = L Q. `list` gets a number for each row.
    form_q,    // After `lq`: `a` becomes Q.
    eigen,     // From the lower triangle: eigenvectors as rows, and ascending values in `list`.
  };

  Routine routine;
  Array a;
  Array list = {};
  Array b = {};
};

// One triangle of each of a stack of square matrices, as a factor on the left or on the right.
struct TriangularOperand : MatrixOperand {
  bool lower, right;
};

// A point in the work of a device that runs behind the host.
class Event {
 public:
  virtual ~Event() = default;

  // Nanoseconds from another event of that device. It waits for both.
  virtual index_t since(const Event& earlier) const = 0;
};

// Arguments are dense, on this device, checked by the caller and free of overlap. The written array
// comes first. Results must not depend on the number of threads.
class Device {
 public:
  explicit Device(DeviceType type) : type(type) {}
  virtual ~Device() = default;

  const DeviceType type;

  virtual std::string name() = 0;
  virtual MemoryInfo memory_info() = 0;

  // Gives freed blocks back to the system.
  virtual void empty_cache() = 0;

  // Waits until all work so far is done. Only `download` has to wait without being asked.
  virtual void synchronize() = 0;

  // The end of all work so far. The CPU has none, since the host's clock times it.
  virtual std::unique_ptr<Event> record_event() { return nullptr; }

  // Makes another library's stream, in DLPack's numbering, wait for all work so far.
  virtual void order_before(std::uintptr_t /*stream*/) {}

  // Keeps the owner of another library's memory alive until all work so far is done.
  virtual void keep_until_done(std::shared_ptr<void> /*owner*/) noexcept {}

  virtual std::shared_ptr<Storage> allocate(index_t bytes, Contents contents) = 0;

  // Copies from and to host memory, which is the caller's again when they return.
  virtual void upload(const Array& to, const void* from) = 0;
  virtual void download(void* to, const Array& from) = 0;

  // Starts to download a few numbers that will not change. The function delivers them, and need
  // not wait if anything has since.
  using Download = std::function<void(void* to)>;
  virtual Download download_later(Array from) {
    return [this, from](void* to) { download(to, from); };
  }

  // Copies from another device of the same type.
  virtual void copy_from_peer(const Array& to, const Array& from) { convert(to, from); }

  virtual void zero(const Array& out) = 0;

  // Copies between arrays of the same size and any dtypes.
  virtual void convert(const Array& to, const Array& from) = 0;

  // Copies between views of one shape, in arrays of one dtype.
  virtual void copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                            const StridedView& from_view) = 0;

  // Sums (outer, n, inner) over n, in the wide dtype, rounding once into `out` of any dtype.
  virtual void sum(const Array& out, const Array& in) = 0;

  // Sorts (outer, n, inner) stably along n, with NaN as the largest value. The first k elements go
  // to `values`, and where they stood to `positions` of any dtype. Either may be no array.
  virtual void sort(const Array& values, const Array& positions, const Array& in,
                    bool descending) = 0;

  // out = alpha a b, for stacks of matrices of one float dtype. A 16-bit product is scaled before
  // it is rounded, since it might overflow.
  virtual void gemm(const Array& out, const MatrixOperand& a, const MatrixOperand& b,
                    double alpha = 1) = 0;

  // The next three may decline, by returning false. The operator then unfolds tiles and calls
  // `gemm`. The caller has made the result writable.
  virtual bool convolve(const Array& /*out*/, const ConvolutionJob&) { return false; }

  // The transposed convolution: the gradient of the images, plus a `bias` for each of their
  // channels if that is an array.
  virtual bool deconvolve(const Array& /*images*/, const Windows&, const Array& /*features*/,
                          const Array& /*matrices*/, const Array& /*bias*/) {
    return false;
  }

  // The gradient of a convolution's matrices, given that of its result as `features`.
  virtual bool correlate(const Array& /*matrices*/, const Array& /*images*/, const Windows&,
                         const Array& /*features*/) {
    return false;
  }

  // Each matrix has under 2^31 elements. `status` gets LAPACK's int32 for each: 0 is success.
  virtual void factor(const Array& status, const FactorizationJob& job) = 0;

  // Multiplies a stack of float32 or float64 matrices, in place, by the triangles' inverses.
  virtual void solve(const Array& b, const TriangularOperand& a) = 0;

  // Transforms (rows, n, 2) complex float32 or float64 numbers along n, in place, without scaling.
  virtual void fft(const Array& rows, bool inverse) = 0;

  // The first position whose id is outside [low, high].
  virtual std::optional<index_t> find_outside(const Array& ids, index_t low, index_t high) = 0;

  // out[o, i, :] = table[o, row of id i, :], for a table of shape (outer, rows, inner).
  virtual void gather(const Array& out, const Array& table, const Lookup& lookup) = 0;

  // table[rows[i], :] = values[i, :], for matrices and strictly ascending int64 rows.
  virtual void scatter(const Array& table, const Array& rows, const Array& values) = 0;

  // Each stored element's position in the dense form of a csr matrix with `columns` columns.
  virtual void csr_positions(const Array& out, const SparseParts& csr, index_t columns) = 0;

  // How many ids resolve into each consecutive band of `band` rows, a power of two.
  virtual std::vector<index_t> count_bands(const Lookup& lookup, index_t band) = 0;

  // Sorts by row the ids whose row is in [first, last), with rows counted from `first`. Its memory
  // follows the number of those ids.
  virtual Segments sort_segments(const Lookup& lookup, index_t first, index_t last) = 0;

  // The next two sum each segment's rows of `values` in the wide dtype, and round once.
  // out[g, :] = the sum for segment g, for matrices of one dtype.
  virtual void segment_sum(const Array& out, const Segments& segments, const Array& values) = 0;

  // table[o, segments.rows[g], :] += the sum for segment g of values[o]. The table has the values'
  // dtype or the wide one.
  virtual void segment_add(const Array& table, const Segments& segments, const Array& values) = 0;

  // out = csr x table, for a float table and int64 indices. The csr's values have the table's
  // working dtype, in which the terms are added as device/weighted_sum.h says.
  virtual void weighted_segment_sum(const Array& out, const SparseParts& csr,
                                    const Array& table) = 0;
};

// Throws, saying why, if that device cannot be used.
Device& device_of(Context context);
inline Device& device_of(const Array& array) { return device_of(array.context()); }

struct Backend {
  const char* build;
  Device& (*find)(index_t id);
  index_t (*count)();
  std::vector<Device*> (*used)();
};

// Each back end calls this once, as the library loads.
bool register_backend(DeviceType type, const Backend& backend);

}  // namespace widend
