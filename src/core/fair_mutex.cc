#include "core/fair_mutex.h"

#include <pthread.h>

#include <algorithm>
#include <memory>
#include <unordered_set>
#include <vector>

#include "core/threads.h"
#include "widend/error.h"

namespace widend {
namespace {

thread_local std::vector<const FairMutex*> reading;

// Guarded by LockId::profile, which may be taken under any other lock. It is never destroyed.
auto& all = *new std::unordered_set<FairMutex*>;

}  // namespace

const int FairMutex::fork_handler_ = pthread_atfork(nullptr, nullptr, renew_all);

FairMutex::FairMutex() {
  const auto guard = widend::lock(LockId::profile);
  all.insert(this);
}

FairMutex::~FairMutex() {
  const auto guard = widend::lock(LockId::profile);
  all.erase(this);
}

void FairMutex::renew_all() {
  for (FairMutex* each : all) {
    std::construct_at(&each->turnstile_);
    std::construct_at(&each->mutex_);
    if (each->is_read_here()) each->mutex_.lock_shared();
    if (each->writer_ == std::this_thread::get_id()) {
      each->mutex_.lock();
    } else {
      each->writer_ = std::thread::id();
    }
  }
}

bool FairMutex::is_read_here() const { return std::ranges::count(reading, this) > 0; }

void FairMutex::lock() {
  if (is_read_here()) {
    fail(ErrorKind::runtime,
         "the bags cannot be changed by a signal handler that has interrupted a read");
  }
  const std::lock_guard turn(turnstile_);
  mutex_.lock();
  writer_ = std::this_thread::get_id();
}

void FairMutex::unlock() {
  writer_ = std::thread::id();
  mutex_.unlock();
}

void FairMutex::lock_shared() {
  const bool again = is_read_here();
  reading.push_back(this);
  if (again) return;
  const std::lock_guard turn(turnstile_);
  mutex_.lock_shared();
}

void FairMutex::unlock_shared() {
  reading.erase(std::ranges::find(reading, this));
  if (!is_read_here()) mutex_.unlock_shared();
}

}  // namespace widend
