#include "device/cuda/library.h"

#include <dlfcn.h>

#include "core/threads.h"
#include "widend/host.h"

namespace widend::cuda {
namespace {

// A copy that is loaded already comes first, then a wheel's, the system's, and the toolkit's.
void* load(const char* name, const std::string& file) {
  if (void* loaded = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD)) return loaded;
  std::string from_host, reason;
  if (const HostCall call;
      hooks().find_library && !hooks().find_library(file.c_str(), &from_host)) {
    fail(ErrorKind::host, name, " could not be found");
  }
  for (const std::string& path : {from_host, file, WIDEND_CUDA_LIBRARIES "/" + file}) {
    if (path.empty()) continue;
    if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
    if (reason.empty()) reason = dlerror();
  }
  fail(ErrorKind::runtime, name, " could not be loaded (", reason,
       "); install widend with its `cuda` extra");
}

}  // namespace

std::unique_lock<std::mutex> Library::open() {
  if (auto guard = lock(LockId::blas); library_) return guard;
  void* loaded = load(name_, file_);
  auto guard = lock(LockId::blas);
  library_ = loaded;
  return guard;
}

void* Library::find(const std::string& function) const {
  void* address = dlsym(library_, function.c_str());
  if (!address) fail(ErrorKind::runtime, file_, " has no function ", function);
  return address;
}

// The libraries allocate for themselves, so each gets a second try once our cache is given back.
void Library::run(Gpu& gpu, std::string_view function, FunctionRef<int()> body) const {
  int status = 0;
  for (int attempt = 0; attempt < 2; ++attempt) {
    gpu.call(function, [&] {
      status = body();
      return cudaSuccess;
    });
    if (status == 0) return;
    static_cast<void>(cudaGetLastError());
    if (status != out_of_memory_) break;
    gpu.free_unused_memory();
  }
  if (status == out_of_memory_) fail(ErrorKind::memory, name_, " ran out of memory in ", function);
  fail(ErrorKind::runtime, name_, " failed in ", function, ", with status ", status);
}

void* Library::handle(Gpu& gpu, FunctionRef<void(void**)> create) {
  if (const auto known = handles_.find(&gpu); known != handles_.end()) return known->second;
  void* made = nullptr;
  create(&made);
  return handles_[&gpu] = made;
}

}  // namespace widend::cuda
