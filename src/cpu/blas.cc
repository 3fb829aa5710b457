#include "cpu/blas.h"

#include <dlfcn.h>

#include <map>

#include "core/threads.h"

namespace widend::cpu {
namespace {

// Written under Guarded::blas.
struct {
  std::map<std::string, void*> routines;
  int (*get_threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
  index_t sessions = 0;
  int user_threads = 0;
} library;

void find_thread_controls(void* routine) {
  Dl_info owner;
  if (!dladdr(routine, &owner)) return;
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

}  // namespace

Routine::Routine(DType dtype, std::string_view name) {
  const std::string whole = cat(dtype == DType::float32 ? "s" : "d", name);
  auto guard = lock(Guarded::blas);
  if (const auto known = library.routines.find(whole); known != library.routines.end()) {
    function_ = known->second;
    return;
  }
  guard.unlock();
  if (!hooks().find_routine) fail(ErrorKind::runtime, "no BLAS was given in hooks().find_routine");
  if (!hooks().find_routine(whole.c_str(), &function_)) {
    fail(ErrorKind::host, "BLAS could not be loaded");
  }
  guard.lock();
  if (library.routines.empty()) find_thread_controls(function_);
  library.routines[whole] = function_;
}

BlasSession::BlasSession() {
  const Routine loaded(DType::float32, "gemm");
  const auto guard = lock(Guarded::blas);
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

}  // namespace widend::cpu
