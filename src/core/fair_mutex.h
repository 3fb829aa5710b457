// A lock for many readers or one writer.
#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace widend {

// A waiting writer holds new readers off, or a few busy ones could keep it waiting for ever. A
// reader may lock it again, since the host can run a signal handler in the middle of a read.
// In a forked child only the thread that forked still holds it, so a writer must make each change
// within a CriticalSection.
class FairMutex {
 public:
  FairMutex();
  FairMutex(const FairMutex&) = delete;
  ~FairMutex();

  // Throws if this thread is reading.
  void lock();
  void unlock();

  void lock_shared();
  void unlock_shared();

 private:
  bool is_read_here() const;
  static void renew_all();

  std::mutex turnstile_;
  std::shared_mutex mutex_;
  std::atomic<std::thread::id> writer_;
  static const int fork_handler_;
};

}  // namespace widend
