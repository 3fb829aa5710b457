// Asking the system for what other libraries would take without a way to fail.
#include <pthread.h>
#include <sys/mman.h>

#include <fstream>
#include <mutex>
#include <vector>

#include "core/control_groups.h"
#include "memory/host_memory.h"
#include "widend/host.h"

namespace widend {
namespace {

// A new thread also allocates its thread-local data, and the process ends if that fails.
constexpr index_t kThreadMargin = 2 * kMiB;

bool can_map(index_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

void* wait_for(void* mutex) {
  const std::lock_guard wait(*static_cast<std::mutex*>(mutex));
  return nullptr;
}

}  // namespace

bool has_address_space(index_t bytes) {
  return can_map(bytes) || (empty_host_cache(), can_map(bytes));
}

// Only trying tells: stacks take address space, and threads count against RLIMIT_NPROC and
// pids.max.
index_t startable_threads(index_t count) {
  std::vector<pthread_t> started;
  started.reserve(count);
  std::mutex all_at_once;
  all_at_once.lock();
  pthread_t thread;
  while (std::ssize(started) < count &&
         pthread_create(&thread, nullptr, wait_for, &all_at_once) == 0) {
    started.push_back(thread);
  }
  index_t usable = std::ssize(started);
  if (usable > 0 && (usable < count || !can_map(kThreadMargin))) usable /= 2;
  all_at_once.unlock();
  for (pthread_t each : started) pthread_join(each, nullptr);
  return usable;
}

// The files are those of the kernel's cgroup-v2.rst and sched-bwc.rst. No limit is "max", or -1.
index_t cpu_quota(const std::string& root) {
  index_t least = 0;
  for (const auto& [version, folder] : control_groups("cpu", root)) {
    index_t quota = 0, period = 0;
    if (version == 2) {
      std::ifstream(folder + "/cpu.max") >> quota >> period;
    } else {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    least = least ? min(least, ceil_div(quota, period)) : ceil_div(quota, period);
  }
  return least;
}

}  // namespace widend
