// Factorisations and triangular systems. LAPACK is column-major, so it sees each matrix transposed:
// our lower triangle is its upper one, and our LQ its QR.
#include <climits>

#include "device/cpu/blas.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/small_matrices.h"

namespace widend::cpu {
namespace {

using Kind = FactorizationJob::Routine;

// In the order of FactorizationJob::Routine.
constexpr const char* kNames[] = {"potrf", "getrf", "getrs", "geqrf", "orgqr", "syevd"};

// From this many rows on, LAPACK's own threads beat ours unless there is a matrix for each of ours.
constexpr index_t kThreadedRows = 256;

class Factorer {
 public:
  Factorer(const BlasSession& blas, const FactorizationJob& job)
      : job_(job),
        routine_(blas, job.a.dtype(), kNames[static_cast<int>(job.routine)]),
        rows_(job.a.shape()[1]),
        columns_(job.a.shape()[2]),
        a_(job.a.writable()),
        list_(job.list ? job.list.writable() : nullptr),
        b_(job.b ? job.b.writable() : nullptr) {}

  void run(int* status, index_t first, index_t last) const {
    const index_t n = rows_, matrix_bytes = n * columns_ * size_of(job_.a.dtype());
    const index_t list_bytes = list_ ? n * size_of(job_.list.dtype()) : 0;
    // What LAPACK documents as enough, with room for its blocked forms.
    const bool eigen = job_.routine == Kind::eigen;
    const index_t reals = eigen ? 1 + 6 * n + 2 * n * n + min(64 * n, 4096) : 64 * n;
    const index_t integers = 3 + 5 * n;
    const Array real_room = scratch({reals}, job_.a.dtype());
    const Array integer_room = scratch({integers}, routine_.integers());
    std::byte *work = real_room.writable(), *own_integers = integer_room.writable();
    // Pivots and statuses are int32, whatever LAPACK takes.
    const DType theirs = routine_.integers();
    for (index_t i = first; i < last; ++i) {
      std::byte *a = a_ + i * matrix_bytes, *list = list_ + i * list_bytes;
      alignas(index_t) std::byte info[sizeof(index_t)] = {};
      switch (job_.routine) {
        case Kind::cholesky: routine_("U", n, a, n, info); break;
        case Kind::lu:
          routine_(n, n, a, n, own_integers, info);
          kernels().convert(DType::int32, list, theirs, own_integers, n);
          break;
        case Kind::invert:
          kernels().convert(theirs, own_integers, DType::int32, list, n);
          routine_("N", n, n, a, n, own_integers, b_ + i * matrix_bytes, n, info);
          break;
        case Kind::lq: routine_(columns_, n, a, columns_, list, work, reals, info); break;
        case Kind::form_q: routine_(columns_, n, n, a, columns_, list, work, reals, info); break;
        case Kind::eigen:
          routine_("V", "U", n, a, n, list, work, reals, own_integers, integers, info);
      }
      kernels().convert(DType::int32, status + i, theirs, info, 1);
    }
  }

 private:
  const FactorizationJob& job_;
  const Routine routine_;
  const index_t rows_, columns_;
  std::byte *const a_, *const list_, *const b_;
};

}  // namespace

void CpuDevice::factor(const Array& status, const FactorizationJob& job) {
  if (job.a.size() == 0) return zero(status);
  if (factor_small(status, job)) return;
  int* infos = status.writable<int>();
  const index_t count = status.size(), rows = job.a.shape()[1];
  const BlasSession blas(/*own_threads=*/rows >= kThreadedRows && count < thread_count());
  const Factorer factorer(blas, job);
  const index_t grain =
      blas.allows_parallel_calls() ? grain_for(job.a.size() / count * rows + 1024) : count;
  parallel_for(count, grain,
               [&](index_t first, index_t last) { factorer.run(infos, first, last); });
}

// The columns of `b`, or its rows if the triangle is on the right, are independent systems. Panels
// of them keep the extents within 32 bits.
void CpuDevice::solve(const Array& b, const TriangularOperand& a) {
  if (b.size() == 0 || solve_small(b, a)) return;
  const DType dtype = b.dtype();
  const BlasSession blas;
  const Routine trsm(blas, dtype, "trsm");
  const index_t count = b.shape()[0], stride = b.shape()[2], element = size_of(dtype);
  const index_t side = a.matrix.shape()[1], systems = b.shape()[a.right ? 1 : 2];
  const index_t panel = min(systems, max(256, (1 << 16) / side));
  const index_t panels = ceil_div(systems, panel), tasks = count * panels;
  const std::byte* triangles = readable(a.matrix);
  std::byte* target = b.writable();

  const auto solve_panel = [&](index_t matrix, index_t first, index_t size) {
    const index_t rows = a.right ? size : side, columns = a.right ? side : size;
    const auto in_place = [&](std::byte* start, index_t step) {
      trsm(a.right ? "L" : "R", a.lower ? "U" : "L", a.transposed ? "T" : "N", "N", columns, rows,
           blas_number(dtype, 1), triangles + matrix * side * side * element, side, start, step);
    };
    std::byte* start = target + (matrix * side * systems + first * (a.right ? side : 1)) * element;
    if (stride <= INT_MAX) return in_place(start, stride);
    const Array room = scratch({rows, columns}, dtype);
    std::byte* packed = room.writable();
    const index_t bytes = columns * element;
    for (index_t r = 0; r < rows; ++r)
      std::copy_n(start + r * stride * element, bytes, packed + r * bytes);
    in_place(packed, columns);
    for (index_t r = 0; r < rows; ++r)
      std::copy_n(packed + r * bytes, bytes, start + r * stride * element);
  };
  const index_t grain =
      blas.allows_parallel_calls() ? grain_for(side * side * panel + 1024) : tasks;
  parallel_for(tasks, grain, [&](index_t task, index_t end) {
    for (; task < end; ++task) {
      const index_t first = task % panels * panel;
      solve_panel(task / panels, first, min(panel, systems - first));
    }
  });
}

}  // namespace widend::cpu
