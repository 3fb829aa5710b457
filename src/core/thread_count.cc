// How many threads a parallel loop gets. OpenMP runs none of them, but users set their number
// there.
//
// OpenMP keeps its count for each thread apart, but ours is one for the process. Other libraries
// still set OpenMP's, so a change of that counts too: in the main thread for all threads, and
// elsewhere for that thread alone, which is what PyTorch's loaders mean by it.
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <thread>

#include "core/openmp.h"
#include "core/thread_pool.h"
#include "core/threads.h"
#include "widend/host.h"
#include "widend/runtime.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace widend {
namespace {

// In these, 0 stands for none.
std::atomic<index_t> openmp_default = 0, ceiling = 0;
std::atomic<index_t> chosen = 0, choices = 0, main_threads_own = 0;

struct ThreadState {
  index_t choices = 0, openmp = 0;  // As it last saw them.
  index_t own = 0;
};
thread_local ThreadState here;

bool is_main_thread() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#else
  return pthread_main_np();
#endif
}

index_t usable_cores() {
#ifdef __linux__
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return max(index_t{std::thread::hardware_concurrency()}, 1);
}

// Only a new thread is sure to have OpenMP's default.
index_t default_of(const OpenMp& runtime) {
  int count = runtime.max_threads();
  const auto read = [](void* to) -> void* {
    *static_cast<int*>(to) = openmp()->max_threads();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 * kKiB);
  if (pthread_t thread; pthread_create(&thread, &attributes, read, &count) == 0) {
    pthread_join(thread, nullptr);
  }
  pthread_attr_destroy(&attributes);
  return count;
}

// Threads that race here find the same values.
void find_defaults() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const index_t asked = text ? min(index_t{std::strtoll(text, nullptr, 10)}, INT_MAX) : 0;
  const index_t quota = asked > 0 ? 0 : cpu_quota();
  ceiling = quota ? quota : INT_MAX;
  openmp_default = openmp() ? default_of(*openmp()) : asked > 0 ? asked : usable_cores();
}

// For this thread.
index_t openmp_count() { return openmp() ? openmp()->max_threads() : openmp_default.load(); }

index_t current_count() {
  if (openmp_default == 0) find_defaults();
  ThreadState& state = here;
  if (const index_t now = choices; state.choices != now) state.choices = now, state.own = 0;
  if (const index_t now = openmp_count(); state.openmp != now) {
    state.openmp = now;
    state.own = now == openmp_default ? 0 : now;
    if (is_main_thread()) main_threads_own = state.own;
  }
  // PyTorch sets OpenMP's count to the number of cores unasked, so that does not lift the quota.
  const index_t choice = chosen, own = state.own ? state.own : main_threads_own.load();
  if (own) return min(own, max(ceiling, choice));
  return choice ? choice : min(openmp_default.load(), ceiling.load());
}

}  // namespace

void widend_set_num_threads(index_t count) {
  chosen = min(max(count, 1), INT_MAX);
  main_threads_own = 0;
  ++choices;
  here.openmp = openmp_count();
}

void set_thread_count(index_t count) {
  if (openmp()) openmp()->set_threads(static_cast<int>(min(count, INT_MAX)));
  widend_set_num_threads(count);
}

index_t thread_count() {
  if (is_in_team() || (openmp() && openmp()->is_in_parallel())) return 1;
  index_t* const held = held_thread_count();
  if (!held) return current_count();
  return *held ? *held : *held = current_count();
}

index_t widend_get_num_threads() { return thread_count(); }

}  // namespace widend
