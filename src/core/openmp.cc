#include "core/openmp.h"

#include <dlfcn.h>

#include <atomic>

#include "widend/runtime.h"

namespace widend {
namespace {

std::atomic<const OpenMp*> found_runtime = nullptr;

template <class Function>
bool look_up(void* library, const char* name, Function*& function) {
  return (function = reinterpret_cast<Function*>(dlsym(library, name))) != nullptr;
}

[[maybe_unused]] const bool looked_at_start = find_openmp();

}  // namespace

// The loader gives all who ask for this name the first copy that it loaded, wherever that lies.
bool find_openmp() {
  if (found_runtime) return true;
  void* library = dlopen("libgomp.so.1", RTLD_LAZY);
  OpenMp functions;
  if (!library || !look_up(library, "omp_get_max_threads", functions.max_threads) ||
      !look_up(library, "omp_set_num_threads", functions.set_threads) ||
      !look_up(library, "omp_in_parallel", functions.is_in_parallel)) {
    return false;
  }
  look_up(library, "omp_pause_resource_all", functions.pause);
  found_runtime = new OpenMp(functions);
  return true;
}

const OpenMp* openmp() { return found_runtime; }

}  // namespace widend
