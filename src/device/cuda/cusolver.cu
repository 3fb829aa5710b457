// Factorisations. cuSOLVER is column-major: our lower triangle is its upper one, and our LQ its QR.
#include "device/cuda/library.h"

namespace widend::cuda {
namespace {

// These values, and the types of the arguments below, are from cusolverDn.h.
constexpr int kAllocationFailed = 2, kUpper = 1, kWithVectors = 1, kNotTransposed = 0;

Library& cusolver = *new Library("cuSOLVER", WIDEND_CUSOLVER_NAME, kAllocationFailed);

void factor_one(Gpu& gpu, void* handle, const FactorizationJob& job, index_t i, int* info) {
  const auto part = [i](const Array& stack) {
    return stack ? stack.rows(i, i + 1).writable() : nullptr;
  };
  std::byte *a = part(job.a), *list = part(job.list);
  const auto n = static_cast<int>(job.a.shape()[1]), columns = static_cast<int>(job.a.shape()[2]);
  const auto call = [&](const char* name, const char* suffix, auto... args) {
    cusolver.call(gpu, cat("cusolverDn", precision_letter(job.a.dtype()), name, suffix), handle,
                  args...);
  };
  int size = 0;
  Array room;
  const auto work = [&](const char* name, auto... args) {
    call(name, "_bufferSize", args..., &size);
    room = gpu.scratch({size}, job.a.dtype());
    return room.writable();
  };
  const auto with_work = [&](const char* name, auto... args) {
    std::byte* start = work(name, args...);
    call(name, "", args..., start, size, info);
  };
  using Kind = FactorizationJob::Routine;
  switch (job.routine) {
    case Kind::cholesky: return with_work("potrf", kUpper, n, a, n);
    case Kind::lu: return call("getrf", "", n, n, a, n, work("getrf", n, n, a, n), list, info);
    case Kind::invert:
      return call("getrs", "", kNotTransposed, n, n, a, n, list, part(job.b), n, info);
    case Kind::lq: {
      std::byte* start = work("geqrf", columns, n, a, columns);
      return call("geqrf", "", columns, n, a, columns, list, start, size, info);
    }
    case Kind::form_q: return with_work("orgqr", columns, n, n, a, columns, list);
    case Kind::eigen: return with_work("syevd", kWithVectors, kUpper, n, a, n, list);
  }
}

}  // namespace

void Gpu::factor(const Array& status, const FactorizationJob& job) {
  if (job.a.size() == 0) return zero(status);
  const auto guard = cusolver.open();
  void* handle =
      cusolver.handle(*this, [&](void** made) { cusolver.call(*this, "cusolverDnCreate", made); });
  for (index_t i = 0; i < status.size(); ++i) {
    factor_one(*this, handle, job, i, status.writable<int>() + i);
  }
}

}  // namespace widend::cuda
