// A lock for many readers or one writer.
#pragma once

#include <mutex>
#include <shared_mutex>

namespace widend {

// A waiting writer holds new readers off, or a few busy ones could keep it waiting for ever. A
// reader may lock it again, since the host can run a signal handler in the middle of a read.
class FairMutex {
 public:
  // Throws if this thread is reading.
  void lock();
  void unlock() { mutex_.unlock(); }

  void lock_shared();
  void unlock_shared();

 private:
  bool is_read_here() const;

  std::mutex turnstile_;
  std::shared_mutex mutex_;
};

}  // namespace widend
