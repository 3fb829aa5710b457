#include "device/cpu/blas.h"

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <set>

#include "widend/host.h"

namespace widend::cpu {
namespace {

// OpenBLAS maps a buffer for each call in progress, and keeps it. If that fails, it tries for ever
// or ends the process. This is above the size on x86-64 and ARM64, whichever the build chose.
constexpr index_t kBufferBytes = 136 * kMiB;
constexpr index_t kMostBuffers = 48;  // Its table of them may have as few as 50 entries.

// The functions of OpenBLAS. They are null for another BLAS.
struct Controls {
  enum Threading { none, pthreads, openmp };  // As openblas_get_parallel() numbers them.

  Threading threading = pthreads;
  int (*get_threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
  void* (*take_buffer)(int) = nullptr;
  void (*return_buffer)(void*) = nullptr;

  // Its setter would change OpenMP's count too, which may be ours. Such a build follows the count
  // of the thread that calls it, and so these are then the functions of its OpenMP runtime.
  bool is_per_thread() const { return set_threads && threading == openmp; }
  bool is_per_process() const { return set_threads && threading == pthreads; }
};

// Written under LockId::blas, and never destroyed: other threads may outlive static objects.
struct Library {
  std::map<std::string, void*> routines;
  std::set<void*> ilp64;
  Controls controls;
  index_t forks = 0;  // The fork_count() for which the next three hold.
  pid_t process = getpid();
  index_t callers = 0;  // The threads that the open sessions may have in BLAS at once.
  bool has_threads = true;
  index_t buffers = 0;
  int user_threads = 0;  // The count to restore, if a session has lowered it.
}& library = *new Library;

Controls find_controls(void* routine) {
  Controls controls;
  Dl_info owner;
  if (!dladdr(routine, &owner)) return controls;
  void* handle = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return controls;
  const auto find = [&]<class Function>(Function*& function, const std::string& name) {
    return (function = reinterpret_cast<Function*>(dlsym(handle, name.c_str()))) != nullptr;
  };
  for (const char* prefix : {"scipy_openblas", "openblas"}) {
    for (const char* suffix : {"", "64_", "_64"}) {
      int (*threading)() = nullptr;
      if (!find(threading, cat(prefix, "_get_parallel", suffix))) continue;
      controls.threading = static_cast<Controls::Threading>(threading());
      const bool openmp = controls.threading == Controls::openmp;
      if (find(controls.get_threads,
               openmp ? "omp_get_max_threads" : cat(prefix, "_get_num_threads", suffix))) {
        find(controls.set_threads,
             openmp ? "omp_set_num_threads" : cat(prefix, "_set_num_threads", suffix));
      }
      if (find(controls.return_buffer, "blas_memory_free")) {
        find(controls.take_buffer, "blas_memory_alloc");
      }
      return controls;
    }
  }
  return controls;
}

void* find_routine(const std::string& name) {
  auto guard = lock(LockId::blas);
  if (const auto known = library.routines.find(name); known != library.routines.end()) {
    return known->second;
  }
  const bool first = library.routines.empty();
  guard.unlock();
  if (!hooks().find_routine) fail(ErrorKind::runtime, "no BLAS was given in hooks().find_routine");
  void* routine = nullptr;
  if (const HostCall call; !hooks().find_routine(name.c_str(), &routine)) {
    fail(ErrorKind::host, "BLAS could not be loaded");
  }
  precede_blas_handlers();
  const Controls controls = first ? find_controls(routine) : Controls();
  guard.lock();
  if (library.routines.empty()) library.controls = controls;
  return library.routines[name] = routine;
}

// Has BLAS map its buffers now, each right after we have seen room for it. The caller holds
// LockId::blas. Returns whether there are enough for `callers` at once.
bool reserve_buffers(index_t callers) {
  const Controls& controls = library.controls;
  std::vector<void*> taken;
  taken.reserve(callers > library.buffers ? kMostBuffers : 0);
  const index_t most = controls.take_buffer ? min(callers, kMostBuffers) : 0;
  while (library.buffers < most && has_address_space(kBufferBytes)) {
    taken.push_back(controls.take_buffer(0));
    library.buffers = max(library.buffers, std::ssize(taken));
  }
  for (void* buffer : taken) controls.return_buffer(buffer);
  if (callers > library.buffers && has_address_space((callers - library.buffers) * kBufferBytes)) {
    library.buffers = callers;
  }
  return callers <= library.buffers;
}

[[noreturn]] void refuse_blas() {
  fail(ErrorKind::memory, "out of memory: BLAS needs up to ", size_text(kBufferBytes),
       " of address space for its buffer, and the process has less left; raise `ulimit -v`");
}

}  // namespace

BlasSession::BlasSession(bool own_threads) {
  find_routine("sgemm");
  const index_t threads = thread_count();
  const CriticalSection section;
  const auto guard = lock(LockId::blas);
  const Controls& controls = library.controls;
  if (std::exchange(library.forks, fork_count()) != fork_count()) {
    if (std::exchange(library.process, getpid()) != getpid()) library.callers = 0;
    library.has_threads = !controls.is_per_process();
  }
  // A fork ends OpenBLAS's threads. Its setter starts them again, and raises SIGINT if it cannot.
  if (!library.has_threads) {
    const index_t others = max(library.user_threads, controls.get_threads()) - 1;
    if (startable_threads(others) < others) {
      fail(ErrorKind::memory, "out of memory: BLAS cannot start its ", others,
           " threads; set OPENBLAS_NUM_THREADS, or raise `ulimit -v` and `ulimit -u`");
    }
    library.has_threads = true;
  }

  // A build without threads has no locks either.
  parallel_ = !own_threads && controls.set_threads && controls.threading != Controls::none &&
              reserve_buffers(library.callers + threads);
  if (parallel_) {
    callers_ = threads;
  } else if (!reserve_buffers(library.callers + 1)) {
    refuse_blas();
  }
  if (own_threads && threads > 1 && has_address_space(threads * kBufferBytes)) {
    threads_ = static_cast<int>(threads);
  }
  library.callers += callers_;
  if (controls.is_per_process() && controls.get_threads() > threads_) {
    if (library.user_threads == 0) library.user_threads = controls.get_threads();
    controls.set_threads(threads_);
  }
}

BlasSession::~BlasSession() {
  const CriticalSection section;
  const auto guard = lock(LockId::blas);
  library.callers = max(0, library.callers - callers_);  // A fork may have reset it.
  if (library.callers == 0 && library.user_threads) {
    library.controls.set_threads(std::exchange(library.user_threads, 0));
  }
}

BlasSession::Call::Call(const BlasSession& session) {
  if (!library.controls.is_per_thread()) return;
  openmp_threads_ = library.controls.get_threads();
  library.controls.set_threads(session.threads_);
}

BlasSession::Call::~Call() {
  if (openmp_threads_) library.controls.set_threads(openmp_threads_);
}

Routine::Routine(const BlasSession& session, DType dtype, std::string_view name)
    : session_(session), function_(find_routine(cat(dtype == DType::float32 ? "s" : "d", name))) {
  const auto guard = lock(LockId::blas);
  integers_ = library.ilp64.contains(function_) ? DType::int64 : DType::int32;
}

}  // namespace widend::cpu

void widend::declare_ilp64(void* routine) {
  const auto guard = lock(LockId::blas);
  cpu::library.ilp64.insert(routine);
}
