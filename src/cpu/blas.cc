#include "cpu/blas.h"

#include <dlfcn.h>

#include "core/threads.h"

namespace widend::cpu {
namespace {

// Written under Guarded::blas.
struct {
  Blas functions;
  int (*get_threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
  index_t sessions = 0;
  int user_threads = 0;
} library;

void find_thread_controls() {
  Dl_info owner;
  if (!dladdr(library.functions.sgemm, &owner)) return;
  void* handle = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return;
  for (const char* prefix : {"scipy_openblas", "openblas"}) {
    void* get = dlsym(handle, cat(prefix, "_get_num_threads").c_str());
    void* set = dlsym(handle, cat(prefix, "_set_num_threads").c_str());
    if (!get || !set) continue;
    library.get_threads = reinterpret_cast<int (*)()>(get);
    library.set_threads = reinterpret_cast<void (*)(int)>(set);
    return;
  }
}

template <class T>
void call_gemm(void* function, index_t m, index_t n, index_t k, BlasSession::Matrix a,
               BlasSession::Matrix b, void* c, index_t c_stride) {
  using Gemm =
      void (*)(const char*, const char*, const int*, const int*, const int*, const T*, const void*,
               const int*, const void*, const int*, const T*, void*, const int*);
  const int sizes[] = {static_cast<int>(n),        static_cast<int>(m),
                       static_cast<int>(k),        static_cast<int>(b.stride),
                       static_cast<int>(a.stride), static_cast<int>(c_stride)};
  const T one = 1, zero = 0;
  // BLAS is column-major, so it is asked for the transpose: b^T a^T.
  reinterpret_cast<Gemm>(function)(b.transposed ? "T" : "N", a.transposed ? "T" : "N", &sizes[0],
                                   &sizes[1], &sizes[2], &one, b.data, &sizes[3], a.data, &sizes[4],
                                   &zero, c, &sizes[5]);
}

}  // namespace

BlasSession::BlasSession() {
  auto guard = lock(Guarded::blas);
  if (!library.functions.sgemm) {
    guard.unlock();
    Blas found;
    if (!hooks().load_blas) fail(ErrorKind::runtime, "no BLAS was given in hooks().load_blas");
    if (!hooks().load_blas(&found)) fail(ErrorKind::host, "BLAS could not be loaded");
    guard.lock();
    if (!library.functions.sgemm) {
      library.functions = found;
      find_thread_controls();
    }
  }
  if (library.sessions++ == 0 && single_threaded()) {
    library.user_threads = library.get_threads();
    library.set_threads(1);
  }
}

BlasSession::~BlasSession() {
  const auto guard = lock(Guarded::blas);
  if (--library.sessions == 0 && single_threaded()) library.set_threads(library.user_threads);
}

bool BlasSession::single_threaded() const { return library.set_threads != nullptr; }

void BlasSession::gemm(DType dtype, index_t m, index_t n, index_t k, Matrix a, Matrix b, void* c,
                       index_t c_stride) const {
  if (dtype == DType::float32) {
    call_gemm<float>(library.functions.sgemm, m, n, k, a, b, c, c_stride);
  } else {
    call_gemm<double>(library.functions.dgemm, m, n, k, a, b, c, c_stride);
  }
}

}  // namespace widend::cpu
