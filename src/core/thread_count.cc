// How many threads a parallel loop gets. OpenMP runs none of them, but users set their number
// there.
//
// OpenMP keeps its count for each thread apart, but ours is one for the process. Other libraries
// still set OpenMP's, so a change of that counts too: in the main thread for all threads, and
// elsewhere for that thread alone, which is what PyTorch's loaders mean by it.
#include <pthread.h>

#include <atomic>
#include <climits>
#include <cstdlib>

#include "core/thread_pool.h"
#include "core/threads.h"
#include "widend/host.h"
#include "widend/runtime.h"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace widend {

#ifdef _OPENMP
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

// Only a new thread is sure to have OpenMP's default. Threads that race here find the same values.
void find_defaults() {
  const char* asked = std::getenv("OMP_NUM_THREADS");
  const index_t quota = asked && *asked ? 0 : cpu_quota();
  ceiling = quota ? quota : INT_MAX;
  int count = omp_get_max_threads();
  const auto read = [](void* to) -> void* {
    *static_cast<int*>(to) = omp_get_max_threads();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 * kKiB);
  if (pthread_t thread; pthread_create(&thread, &attributes, read, &count) == 0) {
    pthread_join(thread, nullptr);
  }
  pthread_attr_destroy(&attributes);
  openmp_default = count;
}

index_t current_count() {
  if (openmp_default == 0) find_defaults();
  ThreadState& state = here;
  if (const index_t now = choices; state.choices != now) state.choices = now, state.own = 0;
  if (const index_t now = omp_get_max_threads(); state.openmp != now) {
    state.openmp = now;
    state.own = now == openmp_default ? 0 : now;
    if (is_main_thread()) main_threads_own = state.own;
  }
  // PyTorch sets OpenMP's count to the number of cores unasked, so that does not lift the quota.
  const index_t choice = chosen, openmp = state.own ? state.own : main_threads_own.load();
  if (openmp) return min(openmp, max(ceiling, choice));
  return choice ? choice : min(openmp_default.load(), ceiling.load());
}

}  // namespace

bool has_openmp() { return true; }

void widend_set_num_threads(index_t count) {
  chosen = min(max(count, 1), INT_MAX);
  main_threads_own = 0;
  ++choices;
  here.openmp = omp_get_max_threads();
}

void set_thread_count(index_t count) {
  omp_set_num_threads(static_cast<int>(min(count, INT_MAX)));
  widend_set_num_threads(count);
}

index_t thread_count() {
  if (is_in_team() || omp_in_parallel()) return 1;
  index_t* const held = held_thread_count();
  if (!held) return current_count();
  return *held ? *held : *held = current_count();
}
#else
bool has_openmp() { return false; }
void widend_set_num_threads(index_t) {}
void set_thread_count(index_t) {}
index_t thread_count() { return 1; }
#endif

index_t widend_get_num_threads() { return thread_count(); }

}  // namespace widend
