#include "core/threads.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <optional>
#include <vector>

#include "core/critical_section.h"
#include "core/openmp.h"
#include "core/thread_pool.h"
#include "widend/error.h"
#include "widend/runtime.h"

namespace widend {
namespace {

std::mutex locks[static_cast<int>(LockId::count)];

index_t forks = 0;

// GNU OpenMP hangs in a forked child unless its threads, which a BLAS may have started, were ended
// first.
void release_openmp_threads() {
  constexpr int kSoftPause = 1;  // omp_pause_soft
  if (const OpenMp* runtime = openmp(); runtime && runtime->pause) runtime->pause(kSoftPause);
}

void before_fork() {
  close_critical_sections();
  release_openmp_threads();
  prepare_pool_for_fork();
  for (std::mutex& mutex : locks) mutex.lock();
  ++forks;
}

void after_fork(bool in_child) {
  for (std::mutex& mutex : locks) mutex.unlock();
  restore_pool_after_fork(in_child);
  reopen_critical_sections(in_child);
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(before_fork, [] { after_fork(false); }, [] { after_fork(true); });
[[maybe_unused]] const int exit_handler = std::atexit(close_critical_sections);

// A run of tasks that one thread starts on. Threads that finish theirs help with the others'.
// Starting far apart keeps two threads from faulting in the same huge page.
struct alignas(64) Share {
  std::atomic<index_t> next;
  index_t end;
};

thread_local index_t uninterrupted = 0;
thread_local ProgressScope* progress = nullptr;

using Clock = std::chrono::steady_clock;
constexpr auto kTick = std::chrono::milliseconds(100);
constexpr index_t kQuietTicks = 10;

// For a thread that is helping another with its loop: whether that loop has been given up.
thread_local const std::atomic<bool>* loop_failed = nullptr;

}  // namespace

Hooks& hooks() {
  static Hooks instance;
  return instance;
}

Uninterrupted::Uninterrupted() { ++uninterrupted; }
Uninterrupted::~Uninterrupted() { --uninterrupted; }

index_t* held_thread_count() { return progress ? &progress->threads_ : nullptr; }

ProgressScope::ProgressScope(const char* name) : outermost_(progress), name_(name) {
  if (!outermost_) outermost_ = this;
}

ProgressScope::~ProgressScope() {
  if (outermost_ != this) return;
  outermost_ = nullptr;
  stop_if_abandoned();
  if (ticks_ > kQuietTicks && hooks().end_progress) hooks().end_progress();
}

void allow_interrupt(double fraction) {
  if (uninterrupted) return;
  if (loop_failed) {
    if (*loop_failed) fail(ErrorKind::host, "interrupted");
    return;
  }
  if (fraction >= 0 && progress) progress->fraction_ = fraction < 1 ? fraction : -1;
  thread_local Clock::time_point next;
  const Clock::time_point now = Clock::now();
  if (now < next) return;
  next = now + kTick;
  if (hooks().keep_going && !hooks().keep_going()) fail(ErrorKind::host, "interrupted");
  if (progress && ++progress->ticks_ > kQuietTicks && hooks().show_progress &&
      !hooks().show_progress(progress->name_, progress->fraction_)) {
    fail(ErrorKind::host, "interrupted");
  }
}

void parallel_for(index_t count, index_t grain, FunctionRef<void(index_t, index_t)> body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  const index_t tasks = ceil_div(count, grain), threads = min(thread_count(), tasks);
  std::vector<Share> shares(threads);
  for (index_t t = 0; t < threads; ++t) {
    shares[t].next = min(tasks, t * ceil_div(tasks, threads));
    shares[t].end = min(tasks, (t + 1) * ceil_div(tasks, threads));
  }
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  // A loop of few tasks is likely to be one of many, and so says nothing about the whole.
  const auto fraction = [&] {
    index_t left = 0;
    for (const Share& share : shares) left += max(0, share.end - share.next);
    return 1 - static_cast<double>(left) / static_cast<double>(tasks);
  };
  const bool is_long = tasks >= 1024, is_critical = CriticalSection::is_open_here();
  const auto work = [&](index_t own) {
    const bool helps = own > 0;
    if (helps) loop_failed = &failed;
    std::optional<CriticalSection> section;
    if (helps && is_critical) section.emplace(/*joins=*/true);
    try {
      for (index_t turn = 0; turn < threads; ++turn) {
        Share& share = shares[(own + turn) % threads];
        for (index_t task; !failed && (task = share.next++) < share.end;) {
          body(task * grain, min(count, (task + 1) * grain));
          if (!helps) allow_interrupt(is_long ? fraction() : -1);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    if (helps) loop_failed = nullptr;
  };
  threads == 1 ? work(0) : run_with_helpers(threads - 1, work);
  if (failure) std::rethrow_exception(failure);
}

index_t fork_count() { return forks; }

std::unique_lock<std::mutex> lock(LockId what) {
  return std::unique_lock(locks[static_cast<int>(what)]);
}

}  // namespace widend
