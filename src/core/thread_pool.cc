#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/threads.h"
#include "widend/host.h"

namespace widend {
namespace {

thread_local index_t number_in_team = -1;

// Long enough to bridge the gap between two operators, since waking a thread takes as long.
std::chrono::microseconds spin_time() {
  static const bool is_passive = [] {
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    return policy && strcasecmp(policy, "passive") == 0;
  }();
  return std::chrono::microseconds(is_passive ? 0 : 200);
}

// Whether `is_ready` came true within the spin time. Whoever shares this core runs meanwhile.
template <class Condition>
bool spin_until(const Condition& is_ready) {
  if (spin_time().count() == 0) return is_ready();
  const auto end = std::chrono::steady_clock::now() + spin_time();
  do {
    for (int turn = 0; turn < 64; ++turn) {
      if (is_ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    sched_yield();
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

class ThreadPool {
 public:
  void run(index_t helpers, FunctionRef<void(index_t)> work) {
    Offer offer{work, helpers};
    {
      const auto guard = acquire();
      if (std::ssize(threads_) < helpers) start(helpers - std::ssize(threads_));
      offers_.push_back(&offer);
      ++loops_;
    }
    open_places_ += helpers;
    for (index_t i = min(helpers, sleepers_.load()); i > 0; --i) wake_one();
    number_in_team = 0;
    work(0);
    number_in_team = -1;
    {
      const auto guard = acquire();
      std::erase(offers_, &offer);
      open_places_ -= helpers - offer.taken;
    }
    const auto is_done = [&] { return offer.working == 0; };
    if (!spin_until(is_done)) {
      std::unique_lock guard(mutex_);
      ++waiting_callers_;
      finished_.wait(guard, is_done);
      --waiting_callers_;
    }
    --loops_;
  }

  // It stays locked. Threads that are needed for another thread's loop go on, in the parent.
  void lock_for_fork() {
    std::unique_lock guard(mutex_);
    if (loops_ == 0 && !threads_.empty()) {
      const std::vector<pthread_t> ending = std::exchange(threads_, {});
      ++generation_;
      offered_.notify_all();
      guard.unlock();
      for (pthread_t thread : ending) pthread_join(thread, nullptr);
      guard.lock();
    }
    guard.release();
  }
  void unlock() { mutex_.unlock(); }

 private:
  struct Offer {
    FunctionRef<void(index_t)> work;
    index_t places, taken = 0;
    std::atomic<index_t> working = 0;
  };

  // It is held so briefly that to sleep for it would cost more.
  std::unique_lock<std::mutex> acquire() {
    std::unique_lock guard(mutex_, std::defer_lock);
    if (!spin_until([&] { return guard.try_lock(); })) guard.lock();
    return guard;
  }

  // A thread counts itself among the sleepers before it lets go of the lock.
  void wake_one() {
    acquire().unlock();
    offered_.notify_one();
  }

  // If the system has no room for them all, loops make do with fewer. Signals go to other threads.
  void start(index_t count) {
    const auto serve = [](void* pool) -> void* {
      static_cast<ThreadPool*>(pool)->serve();
      return nullptr;
    };
    count = startable_threads(count);
    threads_.reserve(threads_.size() + count);
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    for (pthread_t thread; count > 0 && pthread_create(&thread, nullptr, serve, this) == 0; --count)
      threads_.push_back(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void serve() {
    std::unique_lock guard(mutex_);
    const auto is_self = [](pthread_t thread) { return pthread_equal(thread, pthread_self()); };
    if (std::ranges::none_of(threads_, is_self)) return;
    const index_t generation = generation_;
    const auto is_called = [&] { return open_places_ > 0 || generation_ != generation; };
    while (generation_ == generation) {
      const auto open =
          std::ranges::find_if(offers_, [](Offer* x) { return x->taken < x->places; });
      if (open != offers_.end()) {
        help(**open, guard);
      } else {
        guard.unlock();
      }
      const bool is_prompt = spin_until(is_called);
      guard = acquire();
      if (is_prompt) continue;
      ++sleepers_;
      offered_.wait(guard, is_called);
      --sleepers_;
    }
  }

  void help(Offer& offer, std::unique_lock<std::mutex>& guard) {
    number_in_team = ++offer.taken;
    ++offer.working;
    --open_places_;
    guard.unlock();
    offer.work(number_in_team);
    if (--offer.working > 0 || waiting_callers_ == 0)
      return;  // The offer may be gone from here on.
    acquire().unlock();
    finished_.notify_all();
  }

  std::mutex mutex_;  // Guards the two lists, and each offer's `taken`.
  std::condition_variable offered_, finished_;
  std::vector<pthread_t> threads_;
  std::vector<Offer*> offers_;
  alignas(64) std::atomic<index_t> open_places_ = 0, generation_ = 0;
  alignas(64) std::atomic<index_t> sleepers_ = 0, waiting_callers_ = 0, loops_ = 0;
};

// Never destroyed: its threads outlive static objects, and a forked child has none of them.
ThreadPool* thread_pool = new ThreadPool;

}  // namespace

void run_with_helpers(index_t helpers, FunctionRef<void(index_t)> work) {
  thread_pool->run(helpers, work);
}

bool is_in_team() { return number_in_team >= 0; }
index_t thread_number() { return max(number_in_team, 0); }

void prepare_pool_for_fork() { thread_pool->lock_for_fork(); }

void restore_pool_after_fork(bool in_child) {
  thread_pool->unlock();
  if (in_child) thread_pool = new ThreadPool;
}

}  // namespace widend
